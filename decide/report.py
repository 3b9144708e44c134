"""The recommendation in plain sentences, and a row for each candidate, from the log alone."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from decide.next_step import POOR, marks_matter, next_step
from decide.race import RISK, highest_share
from decide.results import ABSENT, mean
from decide.scheduler import RaceScheduler
from kestrel_bench.core.log import Log, read_run, write_whole
from kestrel_bench.core.prices import dollars
from kestrel_bench.core.text import count, listed, markdown, plain, table, wrapped
from kestrel_bench.reports.advice import advice_on
from kestrel_bench.reports.study import marked_shareable
from kestrel_bench.reports.summary import DECISION

_HEADERS = ("Candidate", "What it is", "Right", "95% range", "Cost a question", "Why not")
_ORDER = (
    "Every candidate gets the questions in the same order, and stops once it can't change the "
    "choice."
)
_UNFINISHED = " An unfinished answer counts as wrong until the race is resumed."
_SURPLUS = " The run's other tables also count {} played ahead or by an earlier command."


def report(folder: Path, descriptions: Mapping[str, str]) -> str:
    """Write decision.json, and return the Markdown that follows the recommendation."""
    run, log = read_run(folder), Log(folder)
    race = RaceScheduler(run)
    scored = 0
    for record in log:  # errors too, since the race went past them
        if not record.stale:
            race.note(record)
            scored += record.score is not None
    race.count_the_rest()
    counted = [each for own in race.counted for each in own if each is not ABSENT]
    surplus = scored - sum(not (each.error or each.unfinished) for each in counted)
    caption = _ORDER + _UNFINISHED * any(each.unfinished for each in counted)
    caption += _SURPLUS.format(count(surplus, "answer")) if surplus else ""
    words = _Words(race, {**descriptions, **run["about"]})
    rows, (step, command) = list(words.rows()), next_step(race, run, folder)
    name = race.names[words.choice] if words.has_choice else None
    decided = {
        "decision": {
            "recommended": name,
            "at_worst": words.at_worst if name else None,
            "pattern": name if race.standing.settled[0] else None,
            "leader": name,
            "margin": race.margin,
            "episodes": len(counted),
        },
        "verdicts": list(filter(None, words.paragraphs())),
        "terminal": "\n".join(
            [
                *map(_for_terminal, rows),
                "",
                wrapped(caption),
                "",
                wrapped(step),
                f"  {plain(command)}",
            ]
        ),
        "log_size": log.size,
    }
    write_whole(folder / DECISION, json.dumps(decided, indent=1) + "\n")
    parts = ["## The candidates", table(rows, _HEADERS), caption, "## Next", markdown(step)]
    text = "\n\n".join([*parts, f"    {plain(command)}"])
    # An error's message may repeat a document or a question.
    quotes = any(each.error and each.error in str(row[-1]) for each in counted for row in rows)
    return text if quotes else marked_shareable(text)


def _for_terminal(row: list[str | None]) -> str:
    name, what, right, span, cost, why = row
    figures = right and f"Got {right}{f', at {cost} a question' if cost else ''}; range {span}."
    text = " ".join(filter(None, [what and f"{what}.", figures, why]))
    return wrapped(text, f"{plain(str(name)):<11} ")


class _Words:
    """What there is to say about one race. A `player` is a candidate's index."""

    def __init__(self, race: RaceScheduler, descriptions: Mapping[str, str]) -> None:
        self.race, self.standing = race, race.standing
        self._about = {name: text.rstrip(".") for name, text in descriptions.items()}
        self.has_choice = bool(race.standing.scored.any())
        self.choice = int(race.standing.recommended[0])
        self.at_worst = round(100 * float(race.standing.at_worst()[0]), 6)

    def paragraphs(self) -> Iterator[str]:
        """The one instruction and its risk, and then what it rests on."""
        race, standing = self.race, self.standing
        if not self.has_choice:
            yield f"There is no recommendation yet, because {self._why_no_score()}."
            return
        name = race.names[self.choice]
        what = self._about.get(name, "")
        named = f"{name}: {what[0].lower()}{what[1:]}" if what else name
        best = int(np.argmax(np.where(standing.scored[0], standing.score[0], -1)))
        if marks_matter(race):
            marks = sum(bool(each.open_answer) for own in race.counted for each in own)
            yield (
                f"Review the {count(marks, 'open mark')} first, since that could change the "
                "advice. Code can't tell if such an answer is right, so for now it counts as wrong."
            )
            yield f"As the marks stand, the choice is {named}. {self._result()} {self._risk()}"
        elif standing.score[0, best] < POOR:
            advice = advice_on([each.cause for each in race.counted[best] if each.cause])
            yield (
                f"Don't build any of these yet. The best, {race.names[best]}, got only "
                f"{self._right(best)}. {advice}".rstrip()
            )
            return
        else:
            yield f"Build {named}. {self._result()} {self._risk()}"
        yield self._basis()
        yield " ".join(self._cost_notes())

    def rows(self) -> Iterator[list[str | None]]:
        """The cells of `_HEADERS` for each candidate: the choice, and then the others by cost."""
        race, standing = self.race, self.standing
        order = np.argsort(np.where(standing.scored[0], standing.cost[0], np.nan), kind="stable")
        for player in sorted(order, key=lambda player: player != self.choice):
            name = race.names[player]
            figures: list[str | None] = [None, None, None]
            if standing.scored[0, player]:
                figures = [self._right(player), self._range(player), self._cost(player)]
            yield [name, self._about.get(name), *figures, self._why_not(player)]
        for name, why in race.not_run.items():
            yield [name, self._about.get(name), None, None, None, f"Not run: {why}."]

    def _why_no_score(self) -> str:
        """Without an error's own words, since the shared page has the verdict too."""
        errors = " ".join(each.error for own in self.race.counted for each in own).strip()
        if not errors:
            return "the race was stopped, by its budget or by hand, before any answer was scored"
        statuses = sorted(set(re.findall(r"HTTP \d{3}\b", errors)))
        return "every answer ended in an error" + (f" ({listed(statuses)})" if statuses else "")

    def _result(self) -> str:
        cost = self._cost(self.choice)
        return f"It got {self._right(self.choice)}{f', at {cost} a question' if cost else ''}."

    def _risk(self) -> str:
        if self.standing.scored.sum() < 2:
            return "No other candidate has a score, so nothing is known of how it compares."
        if self.standing.behind[0, self.choice] > 0:
            behind = _points(self.standing.behind[0, self.choice])
            return f"It is {behind} behind the best here, and at worst {self.at_worst:g}."
        worst = f"{self.at_worst:g} point{'s' * (self.at_worst != 1)}"
        return (
            "No other candidate did better here. Over many more questions one might, but at worst "
            f"by {worst}."
        )

    def _basis(self) -> str:
        race, standing = self.race, self.standing
        margin = f"the margin of {_points(standing.margin)}"
        sentences = [
            f'A point is one right answer in 100, and "at worst" holds with {1 - RISK:.0%} '
            "confidence for questions like these."
        ]
        if standing.costs_known[0]:
            sentences += [f"The choice is the cheapest that scored within {margin} of the best."]
        if standing.settled[0]:
            sentences += ["The race is settled."]
        else:
            sentences += ["More answers could still change the choice."]
        if absent := [race.names[n] for n in np.flatnonzero(~standing.entered[0])]:
            sentences += [f"It leaves out {listed(absent)}, which could not run."]
        return " ".join(sentences)

    def _cost_notes(self) -> Iterator[str]:
        race, standing = self.race, self.standing
        if not standing.costs_known[0]:
            how = "--cost time, in a run without --price" if race.prices else "--cost time"
            yield f"The server counted no tokens, so scores alone decide. To add cost, use {how}."
            return
        cached = [[mean(each.cost_if_cached for each in own) for own in race.counted]]
        other = int(replace(standing, cost=np.array(cached)).recommended[0])
        if other != self.choice and race.unit != "time":
            yield (
                f"With a prompt cache that keeps every system prompt, {race.names[other]} would be "
                f"the choice, at about {self._amount(cached[0][other], 'uncached')} a question."
            )
            yield "To choose on that cost, use --cost uncached." * (race.unit == "tokens")
        if "cheap_specialists" in race.names and not race.prices:
            yield "Both models count alike here; --price and --second-price would weigh them."

    def _right(self, player: int) -> str:
        """Such as "47 of 52", or a percentage where a round is several answers."""
        own, rounds = self.race.counted[player], int(self.race.race.played[0, player])
        scores = [each.score for each in own if not math.isnan(each.score)]
        text = f"{sum(scores):g} of {len(scores)}"
        if len(own) > rounds:
            text = f"{self.standing.score[0, player]:.0%} of {count(rounds, 'distinct question')}"
        unknown = {
            "open mark": sum(bool(each.open_answer) for each in own),
            "unfinished answer": sum(each.unfinished for each in own),
            "unscored error": sum(bool(each.error) for each in own),
        }
        notes = [count(number, noun) for noun, number in unknown.items() if number]
        return f"{text}, with {listed(notes)}" if notes else text

    def _range(self, player: int) -> str:
        rounds = self.race.by_round(player)
        most = sum(mean(each.most for each in own) for own in rounds)
        most_wrong = sum(mean(1 - each.least for each in own) for own in rounds)
        low, high = 1 - highest_share(most_wrong, len(rounds)), highest_share(most, len(rounds))
        return f"{low:.0%} to {high:.0%}"

    def _cost(self, player: int) -> str | None:
        cost = self.standing.cost[0, player]
        return None if math.isnan(cost) else self._amount(cost, self.race.unit)

    def _amount(self, cost: float, unit: str) -> str:
        if self.race.prices:
            return dollars(cost)
        if unit == "time":
            return f"{cost:,.0f} seconds" if cost >= 10 else f"{cost:.2g} seconds"
        return count(round(cost), "uncached token" if unit == "uncached" else "token")

    def _why_not(self, player: int) -> str:
        standing, own = self.standing, self.race.counted[player]
        if not standing.scored[0, player]:
            if any(each.too_long for each in own):
                return "Not run: its prompt can't fit the model's context."
            if errors := [each.error for each in own if each.error]:
                state = "No score yet" if standing.entered[0, player] else "Dropped"
                return f"{state}, as it only gets errors: {errors[-1]}"
            return "Not played yet."
        if player == self.choice:
            return (
                "This is the choice." if standing.score[0, player] >= POOR else "Too poor so far."
            )
        if standing.ruled_out[0, player]:
            return f"Shown to be more than {_points(standing.margin)} behind."
        if standing.too_far[0, player] and not standing.may_be_best[0, player]:
            return "Far behind so far, and shown not to be the best."
        if standing.too_far[0, player]:
            return f"{_points(standing.behind[0, player]).capitalize()} behind the best so far."
        lead = standing.behind[0, self.choice] - standing.behind[0, player]
        gain = f"for a score {_points(lead)} higher" if lead > 0 else "and scored no higher"
        cost, ours = standing.cost[0, [player, self.choice]]
        if not standing.costs_known[0] or math.isclose(cost, ours):
            return "Scored no higher."
        if not ours or cost < 1.01 * ours:
            return f"Costs {'slightly ' * bool(ours)}more, {gain}."
        more = (
            f"{cost / ours - 1:.0%} more" if cost < 2 * ours else f"{cost / ours:.1f} times as much"
        )
        return f"Costs {more}, {gain}."


def _points(share: float) -> str:
    points = round(100 * float(share), 0 if share >= 0.01 and round(1000 * share) % 5 else 1)
    return f"{points:g} point{'s' * (points != 1)}"
