"""The decision in plain sentences, and a picture of the race. The log is raced again for them."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from decide.race import EQUAL, FAIR, FAR, NEAR, RISK
from decide.scheduler import RaceScheduler
from kestrel_bench.core.log import Log, read_run, write_whole
from kestrel_bench.core.prices import dollars
from kestrel_bench.core.text import count, listed
from kestrel_bench.reports.advice import advice_on
from kestrel_bench.reports.parts import Heading, Part, Plot, Records
from kestrel_bench.reports.summary import DECISION

_POINTS = 30  # on a line of the picture
_FARTHEST = 50  # times the questions so far, beyond which a forecast says nothing
_FEWEST = 3  # questions, before which a lead means nothing


def describe(folder: Path, _: Records) -> Iterator[Part]:
    course = RaceScheduler(read_run(folder))
    for record in Log(folder):  # errors too, since the race went past them
        if not record.stale:
            course.note(record)
    race, leads = course.race, not _why_no_leader(course)
    decision = {
        "pattern": course.names[race.winner] if leads and race.winner >= 0 else None,
        "leader": course.names[race.leader] if leads else None,
        "margin": course.margin,
        "episodes": sum(map(len, course.used.values())),
    }
    decided = {"decision": decision, "verdicts": list(filter(None, _sentences(course)))}
    write_whole(folder / DECISION, json.dumps(decided, indent=1) + "\n")

    ends = {sum(name in means for means in course.history) for name in course.names}
    marks = sorted({*range(0, race.rounds, race.rounds // _POINTS + 1), *ends} - {0})
    lines = {
        name: {n: course.history[n - 1][name][0] for n in marks if name in course.history[n - 1]}
        for name in course.names
    }
    yield Heading("The race")
    caption = "Each candidate's share of right answers so far. A line ends where it left the race."
    yield Plot("race.png", caption, {"The race": lines}, "Right so far", "Questions")
    yield caption


def _sentences(course: RaceScheduler) -> Iterator[str]:
    race, names = course.race, course.names
    absent = [f"{name} was not run: {why}." for name, why in course.not_run.items()]
    if course.failing or not race.rounds:
        failing = f"the episodes of {listed(course.failing)} keep ending in errors"
        why = failing if course.failing else "no question has been finished by every candidate"
        yield " ".join([f"Not settled: {why}. Run the command again to go on.", *absent])
        return
    if why := _why_no_leader(course):
        advice, way_on = _advice(course, names), _questions_left(course) * bool(race.winner < 0)
        yield " ".join(
            filter(None, [f"Not settled. There is no leader yet: {why}.", advice, way_on])
        )
        yield from (" ".join(absent), _saving(course))
        return
    name, score = names[race.leader], race.means[0][race.leader]
    goal = f"the cheapest candidate that is within {course.margin:g} points of the best"
    goal += " (a point is one right answer in 100)"
    result = f"It got {score:.0%} right on {count(race.rounds, 'question')}."
    if score < 0.5:
        result += f" That is too poor to build on. {_advice(course, [name])}".rstrip()
    if race.winner >= 0:
        yield (
            f"Build {name}. It is {goal}. {result} "
            f"For questions like these, that choice is at least {1 - RISK:.0%} sure, unless a rare "
            "question costs far more than any seen here."
        )
    else:
        yield f"Not settled. So far {name} leads, as {goal}. {result} {_way_on(course)}"
    yield _price(course)
    others = [_standing(course, other) for other in range(len(names)) if other != race.leader]
    yield " ".join([*others, *absent])
    yield _saving(course)


def _why_no_leader(course: RaceScheduler) -> str:
    race, asked = course.race, count(course.race.rounds, "question")
    if not race.means[0].any():
        return f"no candidate has a right answer after {asked}"
    return f"{asked} can't show one" if race.rounds < _FEWEST and race.winner < 0 else ""


def _advice(course: RaceScheduler, names: Iterable[str]) -> str:
    return advice_on([r.cause for name in names for r in course.used[name] if r.cause])


def _price(course: RaceScheduler) -> str:
    name = course.names[course.race.leader]
    tokens = [each.tokens for each in course.used[name] if not math.isnan(each.tokens)]
    if not tokens:
        return "The server counted no tokens, so the costs are unknown."
    cost = f"{_rounded(1000 * float(np.mean(tokens))):,} tokens"
    if course.prices:
        cost = f"{dollars(1000 * course.race.means[1][course.race.leader])} ({cost})"
    alike = "cheap_specialists" in course.names and not course.prices
    advice = " Both models' tokens count alike here; --price and --second-price would weigh them."
    return f"A thousand questions would cost {name} about {cost}.{advice * alike}"


def _standing(course: RaceScheduler, other: int) -> str:
    """Why a candidate lost, or has not yet. Figures are on the questions that both answered."""
    race, name, points = course.race, course.names[other], f"{course.margin:g} points"
    if all(each.overflowed for each in course.used[name]):
        return f"{name} could not be run: no question fitted its context."
    stayed = [means for means in course.history if name in means]
    ahead = [course.names[n] for n in np.flatnonzero(race.shown[FAR, other])]
    rival = max(ahead, key=lambda each: stayed[-1][each][0], default=course.names[race.leader])
    (score, cost), (rival_score, rival_cost) = stayed[-1][name], stayed[-1][rival]
    figures = f"({score:.0%} right against {rival_score:.0%}"
    figures += f", when it left at question {len(stayed):,})" if len(stayed) < race.rounds else ")"
    if ahead:
        return f"{name} is more than {points} behind {rival} {figures}."
    if cost < EQUAL * rival_cost:
        price = f"{name} costs {1 - cost / rival_cost:.0%} less"
    elif EQUAL * cost > rival_cost:
        ratio = cost / rival_cost if rival_cost else math.inf
        more = f"{ratio - 1:.0%} more" if ratio < 2 else f"{ratio:.1f} times as much"
        price = f"{name} costs {more if rival_cost else 'more'}"
    else:
        price = f"{name} costs about the same"
    near, fair = race.shown[[NEAR, FAIR], race.leader, other]
    if near and fair:
        gain = f"is not {points} better" if score > rival_score else "scored no higher"
        return f"{price}, and {gain} {figures}."
    return f"{price} so far, and is not yet ruled out {figures}."


def _way_on(course: RaceScheduler) -> str:
    race, needed = course.race, course.race.rounds_needed()
    # A rival stops mattering once it is far behind any other, or is neither better nor cheaper.
    either = np.minimum(needed[FAR].min(-1), needed[[NEAR, FAIR], race.leader].max(0))
    total = np.delete(np.where(race.live, either, 0), race.leader).max()
    if total > _FARTHEST * race.rounds:
        forecast = "The candidates are so close that settling it may take very many more questions."
    else:
        more = _rounded(max(total - race.rounds, race.rounds / 10, 5))
        forecast = f"If it goes on like this, roughly {more:,} more questions would settle it."
    if np.delete(race.shown[NEAR, race.leader] | ~race.live, race.leader).all():
        forecast = f"Its score is surely close enough; only a saving is still in doubt. {forecast}"
    return f"{forecast} {_questions_left(course)}"


def _questions_left(course: RaceScheduler) -> str:
    left = len(course.rounds) - course.race.rounds
    if left and course.race.could_end_within(left):
        return f"The suite has {count(left, 'question')} left, so run the command again to go on."
    has = f"only {count(left, 'question')} left, too few to settle it whatever the answers"
    has = has if left else "no questions left"
    return f"The suite has {has}, so add some (see `draft`), or widen --margin."


def _saving(course: RaceScheduler) -> str:
    used = [each for own in course.used.values() for each in own]
    whole = sum(map(len, course.rounds)) * len(course.names) * len(course.seeds)
    seconds = sum(each.seconds for each in used)
    time = f"{seconds / 3600:.1f} hours" if seconds > 7200 else f"{seconds / 60:.0f} minutes"
    time = time if seconds >= 90 else count(math.ceil(seconds), "second")
    done = course.race.winner >= 0 or course.race.rounds == len(course.rounds)
    saved = f", which saved {1 - len(used) / whole:.0%}" if done and len(used) < whole else ""
    text = (
        f"The race used {len(used):,} of the {whole:,} answers that asking every candidate every "
        f"question would take{saved}. Their calls add up to {time}."
    )
    if len(course.rounds) < course.questions:
        text += (
            f" The {course.questions:,} questions count as {len(course.rounds):,}, since those "
            "that pose the same problem, or share a template, are not independent."
        )
    return text


def _rounded(value: float) -> int:
    return int(float(f"{value:.2g}"))
