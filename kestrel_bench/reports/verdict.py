"""The verdict in plain words: who did best here, and apart from that, what is established."""

from collections.abc import Iterator, Mapping, Sequence

from kestrel_bench.core.text import count, listed, p_value
from kestrel_bench.reports import stats
from kestrel_bench.reports.cost import mean
from kestrel_bench.reports.entries import CODING, Entry, grouped
from kestrel_bench.reports.rows import Comparison, mean_score

_Field = Mapping[str, Sequence[Entry]]  # by pattern; the same tasks and seeds, in the same order

_SMOKE_TASKS = 2
_NEAR = 0.125  # two of sixteen
_MOST_NAMED = 6


def smoke_conditions(entries: Sequence[Entry]) -> set[str]:
    cells = grouped(entries, lambda entry: (entry.condition, entry.round, entry.pattern))
    real = {name[0] for name, cell in cells.items() if len({e.task for e in cell}) > _SMOKE_TASKS}
    return {condition for condition, _, _ in cells} - real


def verdicts_of(entries: Sequence[Entry], comparisons: Sequence[Comparison]) -> list[str]:
    """Paragraphs, for entries in display order."""
    if not entries:
        return ["No verdict: this run has no episodes to judge."]
    smoke = smoke_conditions(entries)
    groups = grouped(entries, lambda entry: (entry.condition, entry.round))
    tested = grouped(comparisons, lambda pair: (pair.condition, pair.round))
    paragraphs = []
    for (condition, round_), group in groups.items():
        if condition not in smoke:
            label = round_[:1].upper() + round_[1:] + (f" ({condition})" if condition else "")
            first, *rest = _judge(group, tested.get((condition, round_), []))
            parts = [f"{label}: {first}", *rest]
            paragraphs += [" ".join(parts)] if condition else parts
    if smoke:
        names = dict.fromkeys(name or "no condition" for name, _ in groups if name in smoke)
        subject = f"These are smoke runs ({'; '.join(names)})" if paragraphs else ""
        paragraphs.append(
            f"{subject or 'This is a smoke run'}, with no verdict: no pattern has more than two "
            "tasks in a round, which is too few to rank anything."
        )
    return paragraphs


def standing(group: Sequence[Entry]) -> tuple[_Field, list[str]]:
    """The episodes that a round is judged on, and who did best. Nobody, if there is no verdict."""
    patterns = grouped(group, lambda entry: entry.pattern)
    finished = _finished(patterns)
    if len({entry.task for entry in next(iter(finished.values()))}) <= _SMOKE_TASKS:
        return finished, []
    leaders = _leaders(finished)
    unsure = _errors_could_change(leaders, _shared(patterns))
    return finished, [] if unsure or not mean_score(finished[leaders[0]]) else leaders


def _judge(group: Sequence[Entry], comparisons: Sequence[Comparison]) -> list[str]:
    patterns = grouped(group, lambda entry: entry.pattern)
    tried, finished = _shared(patterns), _finished(patterns)
    tasks = len({entry.task for entry in next(iter(finished.values()))})
    unfinished = sum(entry.unfinished for entry in group)
    failed = sum(entry.score is None for entry in group) - unfinished
    kinds = [count(failed, "error")] * bool(failed)
    errors = " and ".join(kinds + [count(unfinished, "unfinished episode")] * bool(unfinished))
    withheld = (
        f"the verdict is withheld, because {errors} could change it. "
        "Run the same command again to go on."
    )
    if len(patterns) == 1 and tasks:
        [(name, own)] = finished.items()
        aside = f" That leaves out {errors}." if errors else ""
        return [f"{name} {_result(own)}.{aside} No other pattern has run, so none is compared."]
    if tasks < (1 if group[0].round == CODING else _SMOKE_TASKS + 1):
        few = f"no verdict, because the patterns have finished {count(tasks, 'task')} in common."
        return [withheld if errors else few]
    leaders = _leaders(finished)
    if _errors_could_change(leaders, tried):
        return [withheld]

    best = [_best(finished, leaders)]
    if any(len(finished[name]) < len(patterns[name]) for name in patterns):
        episodes = count(len(finished[leaders[0]]), "episode")
        best.append(f"This is judged on the {episodes} that every pattern finished.")
    if errors:
        best.append(f"The {errors} can't change who leads.")
    scores = [mean_score(own) for own in finished.values()]
    level = "0" if max(scores) <= _NEAR else "full marks" if min(scores) >= 1 - _NEAR else None
    if level and not any(pair.established for pair in comparisons):
        best.append(
            f"Every pattern is at or near {level}, so this suite can't separate them on this model."
        )
    elif comparisons:
        return [" ".join(best), " ".join([*_evidence(comparisons), *_reach(comparisons)])]
    elif tasks == 1:
        best.append("This is one task, so no difference is established.")
    return [" ".join(best)]


def _shared(patterns: _Field) -> _Field:
    common = set.intersection(*({(e.task, e.seed) for e in own} for own in patterns.values()))
    return {name: [e for e in own if (e.task, e.seed) in common] for name, own in patterns.items()}


def _finished(patterns: _Field) -> _Field:
    return _shared({n: [e for e in es if e.score is not None] for n, es in patterns.items()})


def _top_scorers(field: _Field) -> list[str]:
    scores = {name: mean_score(own) for name, own in field.items()}
    return [name for name in field if scores[name] == max(scores.values())]


def _tokens(field: _Field, names: Sequence[str]) -> dict[str, int]:
    """Totals over the episodes for which all of these patterns have a count; empty if none."""
    episodes = zip(*([entry.tokens for entry in field[name]] for name in names), strict=True)
    known = [counts for counts in episodes if None not in counts]
    return dict(zip(names, map(sum, zip(*known, strict=True)), strict=False))


def _leaders(field: _Field) -> list[str]:
    top = _top_scorers(field)
    tokens = _tokens(field, top)
    return [name for name in tokens if tokens[name] == min(tokens.values())] or top


def _errors_could_change(leaders: Sequence[str], tried: _Field) -> bool:
    """Whether some outcome of the failed episodes would put another pattern first."""
    worst = min(mean_score(tried[name], error=0) for name in leaders)
    rivals = {
        name: own
        for name, own in tried.items()
        if name in leaders or mean_score(own, error=1) >= worst
    }
    if len(rivals) == 1:
        return False
    unsettled = any(entry.score is None for own in rivals.values() for entry in own)
    return unsettled or _leaders(rivals) != list(leaders)


def _best(field: _Field, leaders: Sequence[str]) -> str:
    own, top = field[leaders[0]], _top_scorers(field)
    if mean_score(own) == 0:
        return "no pattern scored anything, so none did best."
    if len(leaders) > 1:
        why = "and used as many tokens" if _tokens(field, top) else "and token counts are unknown"
        return f"{listed(leaders)} tied for best: each {scored(own)}, {why}."
    sentence = f"{leaders[0]} did best here. It {_result(own)}."
    if others := [name for name in top if name not in leaders]:
        return f"{sentence} That score is shared by {listed(others)}, at more tokens."
    second = _leaders({name: field[name] for name in field if name not in top})[0]
    return f"{sentence} Next came {second}, which {_result(field[second])}."


def _result(own: Sequence[Entry]) -> str:
    tokens, calls = mean(entry.tokens for entry in own), mean(entry.calls for entry in own)
    cost = "an unknown number of" if tokens is None else f"{tokens:,.0f}"
    return f"{scored(own)}, at {cost} tokens and {calls:.1f} calls an episode"


def scored(own: Sequence[Entry]) -> str:
    if own[0].round == CODING:
        passed = mean(entry.passed or 0 for entry in own) or 0
        average = " on average" if len({entry.passed for entry in own}) > 1 else ""
        return f"passed {round(passed, 1):g} of {own[0].expected} hidden tests{average}"
    right = f"got {sum(entry.correct for entry in own):,} of {len(own):,} right"
    seeds = {len(task) for task in grouped(own, lambda entry: entry.task).values()}
    if len(seeds) > 1 or any(entry.score not in (0, 1) for entry in own):
        return f"had a mean score of {mean_score(own):.1%} and {right}"
    return right


def _evidence(comparisons: Sequence[Comparison]) -> Iterator[str]:
    settled = sorted((pair for pair in comparisons if pair.established), key=lambda c: c.p)
    rest = [pair for pair in comparisons if not pair.established]
    if settled:
        yield f"Established: {_first([f'{_gap(pair)} ({_p(pair.p_holm)})' for pair in settled])}."
    if not rest:
        return
    yield f"No {'other ' if settled else ''}difference is established."
    gaps = sorted((pair for pair in rest if pair.tasks_needed), key=lambda c: c.tasks_needed or 0)
    if not gaps:
        yield "The patterns that are left scored alike, so there is no gap to settle."
        return
    nearest, farthest = gaps[0], gaps[-1]
    yield (
        f"The nearest is {_gap(nearest)} ({_p(nearest.p_holm)}); if that gap is real, about "
        f"{nearest.tasks_needed:,} tasks would settle it."
    )
    if nearest.problems and nearest.problems < nearest.tasks:
        yield (
            "They must be distinct problems, and this suite has too few: the "
            f"{nearest.tasks:,} tasks that were run pose only {nearest.problems:,}."
        )
    if farthest.tasks_needed != nearest.tasks_needed:
        yield f"Settling every gap seen would take about {farthest.tasks_needed:,}."


def _reach(comparisons: Sequence[Comparison]) -> Iterator[str]:
    """Which claim each p supports, where there are two."""
    if not any(pair.problems for pair in comparisons):
        return
    yield (
        "Here p and the gaps are about questions like this suite's, drawn from the same templates, "
        "and count each distinct problem once."
    )
    corrected = zip(comparisons, stats.holm([c.p_templates for c in comparisons]), strict=True)
    wider = [
        f"{_order(pair)} ({_p(p, 'p_templates')})"
        for pair, p in sorted(corrected, key=lambda item: item[1])
        if pair.established and p <= stats.ALPHA
    ]
    yield (
        "Whether a difference would hold for new kinds of question is tested by p_templates, which "
        f"counts each template once: that is shown for {_first(wider) or 'no pair'}."
    )


def _first(named: Sequence[str]) -> str:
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
