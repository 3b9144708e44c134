"""The verdict, for every report: what did best, how sure that is, its cost, and what limits it."""

from collections.abc import Iterator, Mapping, Sequence

from kestrel_bench.core.prices import dollars
from kestrel_bench.core.text import count, listed, p_value
from kestrel_bench.reports import stats
from kestrel_bench.reports.cost import mean
from kestrel_bench.reports.entries import CODING, Entry, grouped
from kestrel_bench.reports.rows import Comparison, mean_score

_ByPattern = Mapping[
    str, Sequence[Entry]
]  # by pattern; the same tasks and seeds, in the same order

_SMOKE_TASKS = 2
_NEAR = 0.125  # two of sixteen
_MOST_NAMED = 6


def smoke_conditions(entries: Sequence[Entry]) -> set[str]:
    """The conditions in which no pattern has enough tasks in a round to be ranked."""
    cells = grouped(entries, lambda entry: (entry.condition, entry.round, entry.pattern))
    real = {name[0] for name, cell in cells.items() if len({e.task for e in cell}) > _SMOKE_TASKS}
    return {condition for condition, _, _ in cells} - real


def results_of(entries: Sequence[Entry], comparisons: Sequence[Comparison]) -> Iterator[str]:
    """A paragraph for each condition and round, for entries in display order."""
    smoke = smoke_conditions(entries)
    groups = grouped(entries, lambda entry: (entry.condition, entry.round))
    for (condition, round_), group in groups.items():
        pairs = [
            pair for pair in comparisons if (pair.condition, pair.round) == (condition, round_)
        ]
        label = f"{round_.capitalize()} ({condition}): " if condition else ""
        if round_ == CODING:
            yield label + _coding(grouped(group, lambda entry: entry.pattern))
        elif condition in smoke:
            yield (
                f"{label}This is a smoke run, with no verdict: {count(_tasks(group), 'task')} "
                "can show that the patterns run, but not which is best."
            )
        else:
            yield label + " ".join(_result(grouped(group, lambda entry: entry.pattern), pairs))


def limits_of(entries: Sequence[Entry], planned: int, played: int, run: str) -> Iterator[str]:
    """A sentence for each thing that limits the whole run's results."""
    if played < planned:
        yield (
            f"The run is unfinished: {planned - played:,} of its {count(planned, 'episode')} are "
            "still to run. Repeat its command to go on."
        )
    if unsure := sum(entry.unsure for entry in entries):
        rounds = grouped(entries, lambda entry: (entry.condition, entry.round)).values()
        could = any(_open_marks_matter(grouped(own, lambda e: e.pattern)) for own in rounds)
        yield (
            f"{count(unsure, 'answer')} could not be marked by code. Unsure answers count as wrong "
            f"for now, and settling them {'could' if could else 'cannot'} change which pattern did "
            f"best: `python bench.py review {run}`."
        )
    if drafted := {entry.task for entry in entries if entry.drafted}:
        yield (
            f"This rests on unreviewed drafts: a model wrote {len(drafted):,} of the "
            f"{count(_tasks([e for e in entries if e.round != CODING]), 'question')} and their "
            "expected answers."
        )
    questions = [entry for entry in entries if entry.round == "questions"]
    if any(e.score == 0 for e in questions) and not any(e.score or e.unsure for e in questions):
        yield f"To see why no answer was right: `python bench.py explain {run}`."


def _result(patterns: _ByPattern, pairs: Sequence[Comparison]) -> Iterator[str]:
    scored = {name: [e for e in own if e.score is not None] for name, own in patterns.items()}
    field, unscored = _shared(scored), _unscored(patterns)
    tasks = _tasks(next(iter(field.values())))
    if len(patterns) == 1 and tasks:
        [(name, own)] = field.items()
        yield f"{name} {_score(own)}, and used {_cost(own)}."
        if unscored:
            yield f"That leaves out {unscored}."
        yield "No other pattern has run: repeat the command with --pattern all to compare."
        return
    top = _top_scorers(field) if tasks > _SMOKE_TASKS else []
    if not top or (unscored and _could_change(top, _shared(patterns), marks_too=False)):
        if unscored:
            yield f"The verdict is withheld, because {unscored} could change it."
        else:
            yield f"There is no verdict: the patterns have only {count(tasks, 'task')} in common."
        return
    if not mean_score(field[top[0]]):
        yield f"{listed(field)} each got none of the {count(tasks, 'task')} right."
        return
    uneven = any(len(field[name]) < len(own) for name, own in patterns.items())
    among = f" on the {count(tasks, 'task')} that every pattern finished" if uneven else ""
    if len(top) == 1:
        yield f"{top[0]} did best{among}: it {_score(field[top[0]])}."
    else:
        yield f"{listed(top)} tied for best{among}: {_tied(field, top)}."
    yield _how_sure(field, top, pairs)
    yield _costs(field, top, compare=not any(e.unfinished for p in patterns.values() for e in p))
    if unscored:
        yield f"The {unscored} can't change who leads."


def _tied(field: _ByPattern, top: Sequence[str]) -> str:
    """Equal mean scores can hide different numbers of right answers."""
    results = {_score(field[name]) for name in top}
    mean_alone = f"had a mean score of {mean_score(field[top[0]]):.1%}"
    return f"each {results.pop() if len(results) == 1 else mean_alone}"


def _how_sure(field: _ByPattern, top: Sequence[str], pairs: Sequence[Comparison]) -> str:
    wins = {(c.a, c.b) if c.difference > 0 else (c.b, c.a) for c in pairs if c.established}
    others = [name for name in field if name not in top]
    beaten = [name for name in others if all((leader, name) in wins for leader in top)]
    scores = [mean_score(own) for own in field.values()]
    level = "0" if max(scores) <= _NEAR else "full marks" if min(scores) >= 1 - _NEAR else None
    if level and not wins:
        return f"Every pattern is at or near {level}, so this suite can't separate them."
    if not others:
        return "These tasks don't separate them."
    close = listed([name for name in others if name not in beaten] or [""], most=4)
    if not beaten:
        return f"The lead over {close} could be luck."
    but = f", but that over {close} could be luck" if close else ""
    return f"The lead over {listed(beaten, most=4)} is statistically significant{but}."


def _costs(field: _ByPattern, top: Sequence[str], compare: bool) -> str:
    """With `compare`, also who was cheapest. An unfinished episode's cost could undo that."""
    tokens = _tokens(field, top)
    if not tokens:
        return "The cost is unknown, because the server counted no tokens."
    pick = min(tokens, key=tokens.__getitem__)
    sentence = f"{pick} used {_cost(field[pick])}"
    if not compare or len(set((everyone := _tokens(field, list(field))).values())) < 2:
        return f"{sentence}."
    fewest = min(everyone, key=everyone.__getitem__)
    if everyone[fewest] == everyone[pick]:
        return f"{sentence}, and no pattern used fewer."
    least = ", the fewest among the tied patterns" if len(set(tokens.values())) > 1 else ""
    own = field[fewest]
    return f"{sentence}{least}; the one with the fewest, {fewest}, {_score(own)} for {_cost(own)}."


def _coding(patterns: _ByPattern) -> str:
    """Every pattern's result, since one that leads on the questions may fail here."""
    scored = {name: [e for e in own if e.score is not None] for name, own in patterns.items()}
    ranked = sorted(filter(scored.get, scored), key=lambda name: -mean_score(scored[name]))
    alike = grouped(ranked, lambda name: _score(scored[name]))
    results = [f"{listed(names)} {result}" for result, names in alike.items()]
    if unscored := _unscored(patterns):
        results.append(f"{unscored} went unscored")
    return f"In the coding round, which is one task, {'; '.join(results)}."


def _tasks(entries: Sequence[Entry]) -> int:
    return len({entry.task for entry in entries})


def _unscored(patterns: _ByPattern) -> str:
    """Such as "2 errors and 1 unfinished episode"; empty if all were scored."""
    left = (entry for own in patterns.values() for entry in own if entry.score is None)
    kinds = grouped(left, lambda entry: "unfinished episode" if entry.unfinished else "error")
    return " and ".join(count(len(own), noun) for noun, own in sorted(kinds.items()))


def _shared(patterns: _ByPattern) -> _ByPattern:
    common = set.intersection(*({(e.task, e.seed) for e in own} for own in patterns.values()))
    return {name: [e for e in own if (e.task, e.seed) in common] for name, own in patterns.items()}


def _top_scorers(field: _ByPattern) -> list[str]:
    scores = {name: mean_score(own) for name, own in field.items()}
    return [name for name in field if scores[name] == max(scores.values())]


def _tokens(field: _ByPattern, names: Sequence[str]) -> dict[str, int]:
    """Totals over the episodes for which all of these patterns have a count; empty if none."""
    episodes = zip(*([entry.tokens for entry in field[name]] for name in names), strict=True)
    known = [counts for counts in episodes if None not in counts]
    return dict(zip(names, map(sum, zip(*known, strict=True)), strict=False))


def _could_change(top: Sequence[str], tried: _ByPattern, marks_too: bool) -> bool:
    """Whether some outcome of the unscored episodes, or open marks, would alter who is on top."""

    def best_case(own: Sequence[Entry]) -> float:
        return mean_score((e._replace(score=1) if marks_too and e.unsure else e for e in own), 1)

    worst = min(mean_score(tried[name], error=0) for name in top)
    rivals = [name for name, own in tried.items() if name in top or best_case(own) >= worst]
    return len(rivals) > 1 and (
        rivals != list(top) or any(best_case(tried[name]) != worst for name in rivals)
    )


def _open_marks_matter(patterns: _ByPattern) -> bool:
    tried = _shared(patterns)
    if not any(entry.unsure for own in tried.values() for entry in own):
        return False
    return _could_change(_top_scorers(tried), tried, marks_too=True)


def _cost(own: Sequence[Entry]) -> str:
    tokens, money = mean(entry.tokens for entry in own), mean(entry.money for entry in own)
    text = "an unknown number of tokens" if tokens is None else f"{tokens:,.0f} tokens a task"
    return text if money is None else f"{text} ({dollars(1000 * money)} per 1,000 tasks)"


def _score(own: Sequence[Entry]) -> str:
    if own[0].round == CODING:
        passed = mean(entry.passed or 0 for entry in own) or 0
        average = " on average" if len({entry.passed for entry in own}) > 1 else ""
        return f"passed {round(passed, 1):g} of {own[0].expected} hidden tests{average}"
    right = f"got {sum(entry.correct for entry in own):,} of {len(own):,} right"
    seeds = {len(task) for task in grouped(own, lambda entry: entry.task).values()}
    if len(seeds) > 1 or any(entry.score not in (0, 1) for entry in own):
        return f"had a mean score of {mean_score(own):.1%} and {right}"
    return right


# ---- The statistics, which follow the verdict --------------------------------------------------


def statistics_of(comparisons: Sequence[Comparison]) -> Iterator[str]:
    """A paragraph for each condition and round that has a test."""
    for (condition, _), pairs in grouped(comparisons, lambda c: (c.condition, c.round)).items():
        label = f"With {condition}: " if condition else ""
        yield label + " ".join([*_evidence(pairs), *_for_new_kinds(pairs)])


def _evidence(comparisons: Sequence[Comparison]) -> Iterator[str]:
    settled = sorted((pair for pair in comparisons if pair.established), key=lambda c: c.p)
    rest = [pair for pair in comparisons if not pair.established]
    if settled:
        named = [f"{_gap(pair)} ({_p(pair.p_holm)})" for pair in settled]
        yield f"Significant: {_first_few(named)}."
    if rest:
        yield f"No {'other ' if settled else ''}difference is statistically significant."
    if gaps := [pair for pair in rest if pair.tasks_needed]:
        nearest = min(gaps, key=lambda pair: pair.tasks_needed or 0)
        yield (
            f"The nearest is {_gap(nearest)} ({_p(nearest.p_holm)}); if that gap is real, about "
            f"{nearest.tasks_needed:,} tasks would settle it."
        )
        if nearest.problems and nearest.problems < nearest.tasks:
            yield (
                "They must be distinct problems, and this suite has too few: the "
                f"{nearest.tasks:,} tasks that were run pose only {nearest.problems:,}."
            )


def _for_new_kinds(comparisons: Sequence[Comparison]) -> Iterator[str]:
    """On a generated shop, which of the significant gaps also hold for new kinds of question."""
    if any(pair.problems and pair.established for pair in comparisons):
        corrected = zip(comparisons, stats.holm([c.p_templates for c in comparisons]), strict=True)
        wider = [
            f"{_order(pair)} ({_p(p, 'p_templates')})"
            for pair, p in sorted(corrected, key=lambda item: item[1])
            if pair.established and p <= stats.ALPHA
        ]
        yield (
            "These results apply to questions like this suite's. For new kinds of question, "
            f"a difference is shown for {_first_few(wider) or 'no pair'}."
        )


def _first_few(named: Sequence[str]) -> str:
    more = len(named) - _MOST_NAMED
    return "; ".join(named[:_MOST_NAMED]) + (f"; and {more} more" if more > 0 else "")


def _order(pair: Comparison) -> str:
    return f"{pair.a} over {pair.b}" if pair.difference > 0 else f"{pair.b} over {pair.a}"


def _gap(pair: Comparison) -> str:
    points = abs(pair.difference) * 100
    return f"{_order(pair)} by {points:.{0 if points >= 2 else 1}f} points"


def _p(corrected: float, name: str = "p") -> str:
    text = p_value(corrected)
    return f"corrected {name} {text if text.startswith('<') else f'= {text}'}"
