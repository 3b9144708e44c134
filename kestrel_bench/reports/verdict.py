"""The verdict, for every report: what did best, how sure that is, its cost, and what limits it."""

from collections.abc import Iterator, Sequence

from kestrel_bench.core.prices import dollars
from kestrel_bench.core.text import count, listed, p_value
from kestrel_bench.reports import stats
from kestrel_bench.reports.cost import mean
from kestrel_bench.reports.entries import CODING, ByPattern, Entry, by_round, count_tasks, grouped
from kestrel_bench.reports.rows import Comparison, mean_score

_SMOKE_TASKS = 2
_NEAR = 0.125  # two of sixteen


def smoke_conditions(entries: Sequence[Entry]) -> set[str]:
    """The conditions in which no pattern has enough tasks in a round to be ranked."""
    groups = grouped(entries, lambda entry: entry.group)
    real = {group.condition for group, own in groups.items() if count_tasks(own) > _SMOKE_TASKS}
    return {group.condition for group in groups} - real


def results_of(entries: Sequence[Entry], comparisons: Sequence[Comparison]) -> Iterator[str]:
    """A paragraph for each condition and round, for entries in display order."""
    smoke, tests = smoke_conditions(entries), grouped(comparisons, lambda c: (c.condition, c.round))
    for (condition, round_), patterns in by_round(entries).items():
        label = f"{round_.capitalize()} ({condition}): " if condition else ""
        if round_ == CODING:
            yield label + _coding(patterns)
        elif condition in smoke:
            tasks = count_tasks(entry for own in patterns.values() for entry in own)
            yield (
                f"{label}This is a smoke run, with no verdict: {count(tasks, 'task')} "
                "can show that the patterns run, but not which is best."
            )
        else:
            yield label + " ".join(_result(patterns, tests.get((condition, round_), [])))


def limits_of(entries: Sequence[Entry], to_run: int, run: str) -> Iterator[str]:
    """A sentence for each thing that limits the whole run's results."""
    if to_run:
        planned = count(to_run + sum(entry.score is not None for entry in entries), "episode")
        yield (
            f"The run is unfinished: {to_run:,} of its {planned} are still to run. "
            "Repeat its command to go on."
        )
    if unsure := sum(entry.unsure for entry in entries):
        could = any(map(_open_marks_matter, by_round(entries).values()))
        yield (
            f"{count(unsure, 'answer')} could not be marked by code. Unsure answers count as wrong "
            f"for now, and settling them {'could' if could else 'cannot'} change which pattern did "
            f"best: `python bench.py review {run}`."
        )
    yield from drafts_in(entries)
    questions = [entry for entry in entries if entry.round == "questions"]
    if any(e.score == 0 for e in questions) and not any(e.score or e.unsure for e in questions):
        yield f"To see why no answer was right: `python bench.py explain {run}`."


def drafts_in(entries: Sequence[Entry]) -> Iterator[str]:
    """A sentence, if any question is a draft that nobody has checked."""
    if drafted := count_tasks(entry for entry in entries if entry.drafted_by):
        questions = count_tasks(entry for entry in entries if entry.round != CODING)
        yield (
            f"This rests on unreviewed drafts: a model wrote {drafted:,} of the "
            f"{count(questions, 'question')} and their expected answers."
        )


def _result(patterns: ByPattern, pairs: Sequence[Comparison]) -> Iterator[str]:
    field, unscored = _shared(_scored(patterns)), _unscored(patterns)
    tasks = count_tasks(next(iter(field.values())))
    if len(patterns) == 1 and tasks:
        [(name, own)] = field.items()
        yield f"{name} {_score(own)}, and used {_cost(own)}."
        if unscored:
            yield f"That leaves out {unscored}."
        yield "No other pattern has run: repeat the command with --pattern all to compare."
        return
    top = _top_scorers(field) if tasks > _SMOKE_TASKS else []
    if unscored and (not top or _could_change(top, _shared(patterns), marks_too=False)):
        yield f"The verdict is withheld, because {unscored} could change it."
    elif not top:
        yield f"There is no verdict: the patterns have only {count(tasks, 'task')} in common."
    elif not (best := mean_score(field[top[0]])):
        yield f"{listed(field)} each got none of the {count(tasks, 'task')} right."
    else:
        uneven = any(len(field[name]) < len(own) for name, own in patterns.items())
        among = f" on the {count(tasks, 'task')} that every pattern finished" if uneven else ""
        # Equal mean scores can hide different numbers of right answers.
        results = {_score(field[name]) for name in top}
        result = results.pop() if len(results) == 1 else f"had a mean score of {best:.1%}"
        if len(top) == 1:
            yield f"{top[0]} did best{among}: it {result}."
        else:
            yield f"{listed(top)} tied for best{among}: each {result}."
        yield _how_sure(field, top, pairs)
        # An episode that is unfinished or uncounted could change who was cheapest.
        unfinished = any(entry.unfinished for own in patterns.values() for entry in own)
        uncounted = any(entry.tokens is None for own in field.values() for entry in own)
        yield _costs(field, top, compare=not (unfinished or uncounted))
        if unscored:
            yield f"The {unscored} can't change who leads."


def _how_sure(field: ByPattern, top: Sequence[str], pairs: Sequence[Comparison]) -> str:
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


def _costs(field: ByPattern, top: Sequence[str], compare: bool) -> str:
    """What the leader cost, or the cheapest of a tie. With `compare`, also who was cheapest."""
    means = {name: mean(entry.tokens for entry in own) for name, own in field.items()}
    tokens = {name: used for name, used in means.items() if used is not None}
    if not tokens.keys() >= set(top):
        return "The cost is unknown, because the server counted no tokens."
    pick, fewest = (min(names, key=tokens.__getitem__) for names in (top, tokens))
    sentence, own = f"{pick} used {_cost(field[pick])}", field[fewest]
    if not compare or len(set(tokens.values())) < 2:
        return f"{sentence}."
    if tokens[fewest] == tokens[pick]:
        return f"{sentence}, and no pattern used fewer."
    return f"{sentence}; the one with the fewest, {fewest}, {_score(own)} for {_cost(own)}."


def _coding(patterns: ByPattern) -> str:
    """Every pattern's result, since one that leads on the questions may fail here."""
    scored = _scored(patterns)
    ranked = sorted(filter(scored.get, scored), key=lambda name: -mean_score(scored[name]))
    alike = grouped(ranked, lambda name: _score(scored[name]))
    results = [f"{listed(names)} {result}" for result, names in alike.items()]
    if unscored := _unscored(patterns):
        results.append(f"{unscored} went unscored")
    return f"In the coding round, which is one task, {'; '.join(results)}."


def _scored(patterns: ByPattern) -> ByPattern:
    return {name: [e for e in own if e.score is not None] for name, own in patterns.items()}


def _unscored(patterns: ByPattern) -> str:
    """Such as "2 errors and 1 unfinished episode"; empty if all were scored."""
    left = (entry for own in patterns.values() for entry in own if entry.score is None)
    kinds = grouped(left, lambda entry: "unfinished episode" if entry.unfinished else "error")
    return " and ".join(count(len(own), noun) for noun, own in sorted(kinds.items()))


def _shared(patterns: ByPattern) -> ByPattern:
    """Only the tasks and seeds that every pattern has."""
    common = set.intersection(*({(e.task, e.seed) for e in own} for own in patterns.values()))
    return {name: [e for e in own if (e.task, e.seed) in common] for name, own in patterns.items()}


def _top_scorers(field: ByPattern) -> list[str]:
    scores = {name: mean_score(own) for name, own in field.items()}
    return [name for name in field if scores[name] == max(scores.values())]


def _could_change(top: Sequence[str], tried: ByPattern, marks_too: bool) -> bool:
    """Whether some outcome of the unscored episodes, or open marks, would alter who is on top."""

    def best_case(own: Sequence[Entry]) -> float:
        return mean_score((e._replace(score=1) if marks_too and e.unsure else e for e in own), 1)

    worst = min(mean_score(tried[name], error=0) for name in top)
    rivals = [name for name, own in tried.items() if name in top or best_case(own) >= worst]
    return len(rivals) > 1 and (
        rivals != list(top) or any(best_case(tried[name]) != worst for name in rivals)
    )


def _open_marks_matter(patterns: ByPattern) -> bool:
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
        yield (f"With {condition}: " if condition else "") + " ".join(_evidence(pairs))


def _evidence(pairs: Sequence[Comparison]) -> Iterator[str]:
    significant = sorted((pair for pair in pairs if pair.established), key=lambda pair: pair.p)
    if significant:
        yield f"Significant: {listed(map(_gap, significant), most=6)}."
    if len(significant) < len(pairs):
        yield f"No {'other ' if significant else ''}difference is statistically significant."
    if gaps := [pair for pair in pairs if pair.tasks_needed]:
        nearest = min(gaps, key=lambda pair: pair.tasks_needed or 0)
        yield (
            f"The nearest is {_gap(nearest)}; if that gap is real, about "
            f"{nearest.tasks_needed:,} tasks would settle it."
        )
        if nearest.problems and nearest.problems < nearest.tasks:
            yield (
                "They must be distinct problems, and this suite has too few: the "
                f"{nearest.tasks:,} tasks that were run pose only {nearest.problems:,}."
            )
    if any(pair.problems for pair in significant):  # as on a generated shop
        wider = [
            f"{_order(pair)} ({_p(p, 'p_templates')})"
            for pair, p in zip(pairs, stats.holm([c.p_templates for c in pairs]), strict=True)
            if pair.established and p <= stats.ALPHA
        ]
        yield (
            "These results apply to questions like this suite's. For new kinds of question, "
            f"a difference is shown for {listed(wider or ['no pair'], most=6)}."
        )


def _order(pair: Comparison) -> str:
    return f"{pair.a} over {pair.b}" if pair.difference > 0 else f"{pair.b} over {pair.a}"


def _gap(pair: Comparison) -> str:
    points = abs(pair.difference) * 100
    return f"{_order(pair)} by {points:.{0 if points >= 2 else 1}f} points ({_p(pair.p_holm)})"


def _p(corrected: float, name: str = "p") -> str:
    text = p_value(corrected)
    return f"corrected {name} {text if text.startswith('<') else f'= {text}'}"
