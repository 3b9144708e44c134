"""A shop's questions and coding cases, each worked out by the calculator."""

import itertools
from collections.abc import Iterator, Sequence
from random import Random

from calculator import work
from kestrel_bench.core.suite import Case, Question
from shops.level import Facts, Figures, Level
from shops.recipes import case_of, draw

_DOCS = ("shipping", "returns", "membership")
_TRIES = 2_000


def questions(level: Level, shop: Figures, rng: Random) -> Iterator[Question]:
    """Generate questions without end. Kinds and templates rotate, so any first few are balanced."""
    kinds = itertools.cycle([itertools.cycle(templates) for templates in level.templates])
    seen: set[tuple[str, ...]] = set()
    for number, templates in enumerate(kinds, 1):
        template = next(templates)
        for _ in range(_TRIES):
            question = _question(f"q{number:02}", template, level, shop, rng)
            if question and question.turns not in seen:
                break
        else:
            raise RuntimeError(f'the template "{template}" gives no new question')
        seen.add(question.turns)
        yield question


def _question(
    name: str, template: str, level: Level, shop: Figures, rng: Random
) -> Question | None:
    """Draw a question, or None if its answer is 0 or a document or turn makes no difference.

    In "fee gold then weight_kg heavy", a second turn draws weight_kg again, as for "fee heavy".
    """
    words, _, then = (part.split() for part in template.partition(" then "))
    facts = draw(words, shop, level.price_step, rng)
    turns = [level.question(words, facts, rng)]
    first = worked = work(case_of(words, facts), shop)
    if then:
        changed, *hints = then
        facts[changed] = draw([words[0], *hints], shop, level.price_step, rng)[changed]
        turns.append(level.follow_up(words, changed, facts))
        worked = work(case_of(words, facts), shop)
    if not first.value or not worked.value or (then and first.value == worked.value):
        return None
    case = case_of(words, facts)
    docs = tuple(doc for doc in _DOCS if any(rule.doc == doc for rule in worked.rules))
    for doc in docs:
        rules = (rule.name for rule in worked.rules if rule.doc == doc)
        if all(work(case, shop, rule).value == worked.value for rule in rules):
            return None
    return Question(name, tuple(turns), worked.value, docs, template_name(template), case)


def template_name(recipe: str) -> str:
    return recipe.replace(" ", "-")


def cases(recipes: Sequence[str], level: Level, shop: Figures, rng: Random) -> list[Case]:
    """A case for each recipe, no two alike."""
    found: list[Case] = []
    seen: list[Facts] = []
    for recipe in recipes:
        words = recipe.split()
        while (case := case_of(words, draw(words, shop, level.price_step, rng))) in seen:
            pass
        seen.append(case)
        worked = work(case, shop)
        # A public case's name reaches the model, so no name may hint at a rule.
        name = f"{case['function']}_{len(found) + 1}"
        expected = int(worked.value) if words[0] == "days" else float(worked.value)
        rules = tuple(rule.name for rule in worked.rules)
        found.append(Case(name, case["function"], case["arguments"], expected, rules))
    return found
