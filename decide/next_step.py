"""The one thing to do after a race, as a sentence and a command."""

import argparse
import os
import shlex
from pathlib import Path

import numpy as np

from decide.results import mean
from decide.scheduler import RaceScheduler
from kestrel_bench.core.model import Json
from kestrel_bench.core.text import count, listed
from kestrel_bench.suites.built_in import SHIPPED, suite_at

POOR = 0.5  # a best score below this is too poor to build on
_FARTHEST = 50  # times the questions so far, beyond which a forecast says nothing
_MODEL = ("--model", "--base-url", "--engine")
_BLANKS = ("URL", "ADDRESS", "JSON", "FLAGS", "SUITE", "DOCUMENTS")  # what run.json doesn't hold


def marks_matter(race: RaceScheduler) -> bool:
    """Whether settling the open marks could change the choice, or make a poor one good enough."""
    standing, choice = race.standing, race.standing.recommended[0]
    players = np.flatnonzero(standing.scored[0]).tolist()
    own = {n: race.counted[n] for n in players}
    if not any(each.open_answer for results in own.values() for each in results):
        return False

    def most_ahead(one: int, other: int) -> float:
        """The lead of `one`, if the open marks all went its way. The same answer gets one mark."""
        opened = sum(bool(each.open_answer) for each in own[one])
        same = sum(
            bool(a.open_answer) and a.open_answer == b.open_answer
            for a, b in zip(own[one], own[other], strict=False)
        )
        gain = opened / len(own[one]) - same / max(len(own[one]), len(own[other]))
        return float(standing.score[0, one] - standing.score[0, other] + gain)

    limit = standing.margin + 1e-9
    cheaper = [n for n in players if standing.cost[0, n] < standing.cost[0, choice]]
    dearer = [n for n in players if standing.cost[0, n] > standing.cost[0, choice]]
    highest = max(mean(e.most if e.open_answer else e.score for e in own[n]) for n in players)
    return (
        any(most_ahead(n, choice) > (limit if n in cheaper + dearer else 1e-9) for n in players)
        or any(all(most_ahead(n, other) >= -limit for other in players) for n in cheaper)
        or bool(standing.score[0, players].max() < POOR <= highest)
    )


def next_step(race: RaceScheduler, run: Json, folder: Path) -> tuple[str, str]:
    """What to do and why, and the command that does it."""
    program, *typed = run["plan"].get("command") or ["python bench.py", "decide", "FLAGS"]
    standing, here = race.standing, os.path.relpath(folder)
    played, name = int(race.race.played.max()), race.names[standing.recommended[0]]
    left, can_go_on = len(race.rounds) - played, any(race.wanted())

    def step(sentence: str, *arguments: str) -> tuple[str, str]:
        blanks = [word for word in arguments if word in _BLANKS]
        note = f" Fill in {listed(dict.fromkeys(blanks))} with your own." if blanks else ""
        return f"{sentence}{note}", f"{program} {shlex.join(arguments)}"

    if standing.scored.sum() < 2:
        return step("Put right whatever stopped the race, and repeat it.", *typed)
    if marks_matter(race):
        return step("Mark the open answers. The advice is then worked out again.", "review", here)
    if np.nanmax(standing.score) < POOR and (played >= 10 or not can_go_on):
        return step(
            "Find out where the answers were lost.",
            "explain",
            here,
            *_flags(typed, *_MODEL, "--tools"),
        )
    needed = _questions_needed(race, played)
    if needed > left:
        has = f"only {left:,} left" if left else "none left"
        why = f"To settle the race would take about {count(needed, 'more question')}, "
        why += f"and the suite has {has}."
        location = run["suite_location"]
        if location in SHIPPED:  # which is not the user's to add to
            return step(f"{why} Race on your own documents.", "import", "DOCUMENTS", "--to", "mine")
        suite = os.path.relpath(suite_at(location, folder)) if location else "SUITE"
        drafted = max(sum(each.drafted for each in own) for own in race.counted) // len(race.seeds)
        flags = (
            "--suite",
            suite,
            "--questions",
            str(drafted + needed - left),
            *_flags(typed, *_MODEL),
        )
        how = "To be surer, add your own or have some drafted, and repeat the race."
        return step(f"{why} {how}", "draft", *flags)
    if can_go_on and not standing.settled[0]:
        about = f" About {count(needed, 'more question')} should settle it." * bool(needed)
        return step(f"Go on with the race, from where it stopped.{about}", *typed)
    near = "A gap is so near the margin that more questions are unlikely to settle the race. "
    sentence = f"{'' if standing.settled[0] else near}See the prompts of {name}, to build from."
    return step(sentence, "show", here, name, race.rounds[0][0]["id"])


def _questions_needed(race: RaceScheduler, played: int) -> int:
    """Roughly how many questions beyond those played would settle the race at this pace.

    It is 0 if no more are needed, and also if no likely number would do.
    """
    if race.standing.settled[0]:
        return 0
    totals = np.geomspace(played, _FARTHEST * max(played, 10), 60).round()
    total = next((total for total in totals if race.standing.after(total).settled[0]), played)
    more = max(total - played, played // 5) if total > played else 0  # a forecast is no finer
    return int(float(f"{more:.2g}"))


def _flags(typed: list[str], *wanted: str) -> list[str]:
    """Those of the wanted flags that the race was given, with their values."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in wanted:
        parser.add_argument(flag, dest=flag)
    given = vars(parser.parse_known_args(typed)[0])
    return [part for flag, value in given.items() if value for part in (flag, value)]
