"""Generate a shop: a suite like the built-in one, with new figures. See docs/shops.md."""

import os
import re
import shlex
from dataclasses import replace
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from random import Random

from calculator import Shop
from kestrel_bench.cli.flags import SEED, Parser, whole
from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.suite import CodingTask, Suite, problem_name
from kestrel_bench.core.text import count, plain
from kestrel_bench.suites.files import read_text
from shops import folder, padding
from shops.easy import EASY
from shops.level import draw_cases, draw_questions, fill, template_name
from shops.standard import HARD, ROOT, STANDARD

LEVELS = {"easy": EASY, "standard": STANDARD, "hard": HARD}
QUESTIONS = whole(1, 5_000)
DOC_TOKENS = whole(1, 32_000)
DISTRACTORS = whole(0, len(padding.DEPARTMENTS))


def generate(
    seed: int, questions: int, level: str = "standard", doc_tokens: int = 0, distractors: int = 0
) -> Suite:
    """Make a shop. Its documents are padded to `doc_tokens`, and no task needs the `distractors`.

    Each part has its own random generator, so changing one leaves the others.
    """
    chosen = LEVELS[level]
    shop = Shop.from_json(chosen.figures(Random(f"{seed} {level} figures"))).to_json()
    filled = (replace(form, text=fill(form.text, shop)) for form in chosen.forms())
    docs = [padding.padded(doc, doc_tokens, seed) for doc in filled]
    size = max(doc_tokens, chosen.doc_tokens)
    docs += [padding.distractor(name, size, seed) for name in [*padding.DEPARTMENTS][:distractors]]
    docs.sort(key=lambda doc: doc.name)
    asked = islice(draw_questions(chosen, shop, Random(f"{seed} {level} questions")), questions)
    cases = tuple(draw_cases(chosen, shop, Random(f"{seed} {level} cases")))
    starter = read_text(ROOT / "coding_task" / "kestrel.py", 1, [])
    coding = CodingTask(starter, cases[: len(chosen.public)], cases[len(chosen.public) :])
    return Suite(tuple(docs), tuple(asked), coding, figures=shop)


def problems(suite: Suite) -> dict[str, str]:
    """The problem that each generated question poses, by id. A user's own questions are left out.

    Two questions pose the same problem if they have the same template and state the same numbers.
    Comparing `case` would not do, because it also holds facts that the question never states.
    """
    recipes = chain.from_iterable(kind for level in LEVELS.values() for kind in level.templates)
    ours, shop = set(map(template_name, recipes)), problem_name(suite.figures)
    found = {}
    for question in suite.questions:
        if question.template in ours and question.case and isinstance(question.answer, Decimal):
            # Wordings order the numbers differently. If two swap roles, the answer differs.
            stated = [sorted(re.findall(r"\d+(?:\.\d+)?", turn)) for turn in question.turns]
            facts = [shop, question.template, stated, float(question.answer)]
            found[question.id] = problem_name(facts)
    return found


def command(argv: list[str]) -> int:
    """The `shop` command: generate a shop and write it to a folder."""
    parser = Parser("Write a new shop: documents, questions and a coding task.", "shop")
    add = parser.add_argument
    add("out", metavar="OUT", help="a new or empty folder, to run with --suite OUT")
    add("--seed", type=SEED, default=1, metavar="N", help="picks the shop; default 1")
    add("--questions", type=QUESTIONS, default=48, metavar="N", help="default 48, at most 5000")
    add("--level", choices=list(LEVELS), default="standard", help="default standard")
    add("--doc-tokens", type=DOC_TOKENS, default=0, metavar="N", help="pad to N tokens each")
    add("--distractors", type=DISTRACTORS, default=0, metavar="N", help="add N unused documents")
    args = parser.parse_args(argv)
    if not args.out:
        raise UsageError("OUT is empty; give a new or an empty folder")
    suite = generate(args.seed, args.questions, args.level, args.doc_tokens, args.distractors)
    try:
        folder.write(suite, Path(os.path.expanduser(args.out)))
    except OSError as error:
        raise UsageError(f"cannot write {args.out!r}: {error.strerror}; choose another") from error
    sizes = {doc.name: padding.tokens(doc.text) for doc in suite.documents}
    print(f"Wrote a shop at level {args.level}, with {count(args.questions, 'question')}.")
    if (distinct := len(set(problems(suite).values()))) < args.questions:
        print(f"They pose {distinct:,} distinct problems, and the statistics count each once.")
    print("Estimated tokens:", ", ".join(f"{name} {size:,}" for name, size in sizes.items()))
    if args.doc_tokens and max(sizes.values()) > args.doc_tokens + 20:
        print("A document that is longer than --doc-tokens is left whole: rules are never cut.")
    print(f"Run it with --suite {plain(shlex.quote(args.out))}")
    return 0
