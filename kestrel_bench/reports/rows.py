"""One pattern's figures in one round, and the paired comparisons between patterns."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations
from operator import attrgetter
from statistics import fmean

from kestrel_bench.reports import stats
from kestrel_bench.reports.cost import Cost, PrefixCache, mean
from kestrel_bench.reports.entries import CODING, ByPattern, Entry, count_tasks, grouped, natural

_MOST_REPEATS = 8  # pass^k is given up to this k

Differences = Sequence[tuple[Entry, float]]  # one for each episode that both sides finished


class Row:
    """One pattern's figures in one round, under the names that they have in summary.json.

    Counts are of episodes. Shares are of tasks, each averaged over its seeds first.
    """

    def __init__(self, entries: Sequence[Entry], cache: PrefixCache, sampled: bool) -> None:
        scored = [entry for entry in entries if entry.score is not None]
        failed = [e for e in entries if not (e.correct or e.unsure or e.unfinished)]
        causes = Counter(entry.cause or entry.ending for entry in failed)
        tasks = grouped(scored, lambda entry: entry.task).values()
        shares = by_cluster(((e, e.correct) for e in scored), lambda e: e.problem or e.cluster)

        first = entries[0]
        self.condition, self.pattern, self.round = first.condition, first.pattern, first.round
        self.correct = sum(entry.correct for entry in scored)
        self.scored = len(scored)
        self.errors = sum(entry.score is None and not entry.unfinished for entry in entries)
        self.unfinished = sum(entry.unfinished for entry in entries)  # stopped by a budget
        self.unsure = sum(entry.unsure for entry in scored)  # scored 0 while their marks are open
        self.tasks = len(tasks)
        self.strict = sum(entry.correct and not entry.cut_offs for entry in scored)
        self.right_form_aside = self.correct + causes["wrong_format"]
        self.accuracy = mean(share for cluster in shares for share in cluster)
        self.interval = stats.interval(shares) if scored and self.round != CODING else None
        self.mean_score = mean_score(scored) if scored else None  # counts partial scores too

        self.avg_tokens = mean(entry.tokens for entry in scored)
        self.avg_calls = mean(entry.calls for entry in scored)
        self.unknown_tokens = sum(entry.tokens is None for entry in scored)  # not in avg_tokens
        self.cost = Cost(scored, cache)

        self.kinds = _correct_of_scored(scored, lambda entry: entry.kind)
        self.topics = _correct_of_scored(scored, lambda entry: entry.topic)
        self.causes = dict(sorted(causes.items(), key=lambda item: (-item[1], item[0])))
        self.lost_to = dict(Counter(e.lost_to for e in scored if e.lost_to and not e.correct))

        repeated = [task for task in tasks if len(task) > 1]
        self.repeated = len(repeated)  # tasks with more than one seed
        self.agreed = sum(len({entry.score for entry in task}) == 1 for task in repeated)
        trials = [(sum(entry.correct for entry in task), len(task)) for task in tasks]
        repeats = min(*map(len, tasks), _MOST_REPEATS) if sampled and repeated else 0
        self.pass_k = tuple(stats.pass_k(trials, k) for k in range(1, repeats + 1))

        files = scored if self.round == CODING else []
        self.passed = tuple(entry.passed or 0 for entry in files)  # hidden tests, seed by seed
        totals = (int(e.expected) for e in files if e.expected and e.expected.isdecimal())
        self.hidden = next(totals, None)
        self.writers = tuple(entry.writer for entry in files)


class Comparison:
    """`difference` is a's mean score less b's, on the tasks and seeds that both finished.

    Where templates are fixed by design, it and all that follows count each distinct problem once,
    and only `p_templates` takes a template as a cluster. Elsewhere the two p's are the same.
    """

    def __init__(
        self, names: tuple[str, ...], sample: Differences, p: float, p_holm: float, pairs: int
    ) -> None:
        units, fixed = by_problem(sample), any(entry.problem for entry, _ in sample)
        self.condition, self.round, self.a, self.b = names
        self.tasks = count_tasks(entry for entry, _ in sample)
        self.problems = sum(map(len, units)) if fixed else None
        self.difference = round(fmean(value for unit in units for value in unit), 12)
        self.interval = stats.difference_interval(units)
        self.p, self.p_holm = p, p_holm
        self.p_templates = stats.paired(by_cluster(sample)) if fixed else p  # not corrected
        self.established = p_holm <= stats.ALPHA
        self.tasks_needed: int | None = None  # also where there is no gap to establish
        if not self.established:
            self.tasks_needed = stats.tasks_needed(units, pairs, len(units) + 1, exact=fixed)


def _correct_of_scored(
    scored: Sequence[Entry], by: Callable[[Entry], str]
) -> dict[str, tuple[int, int]]:
    groups = grouped(filter(by, scored), by)
    names = sorted(groups, key=kind_order)
    return {name: (sum(e.correct for e in groups[name]), len(groups[name])) for name in names}


def kind_order(kind: str) -> tuple[bool, tuple[str, str]]:
    """A sort key that puts "2 turns" after "3 docs"."""
    return kind.endswith("turns"), natural(kind)


def mean_score(entries: Iterable[Entry], error: float = 0.0) -> float:
    """The mean over tasks, with `error` standing in for the score that an error lacks."""
    scores = by_cluster((e, error if e.score is None else e.score) for e in entries)
    # Rounded, so that equal scores tie however they were summed.
    return round(fmean(score for cluster in scores for score in cluster), 12)


def by_cluster(
    values: Iterable[tuple[Entry, float]], cluster: Callable[[Entry], str] = attrgetter("cluster")
) -> list[list[float]]:
    """Each task's mean over its seeds, with the tasks of a cluster together."""
    clusters: dict[str, dict[str, list[float]]] = {}
    for entry, value in values:
        clusters.setdefault(cluster(entry), {}).setdefault(entry.task, []).append(value)
    return [[fmean(seeds) for seeds in tasks.values()] for tasks in clusters.values()]


def by_problem(values: Sequence[tuple[Entry, float]]) -> list[list[float]]:
    """Each distinct problem's mean, alone. Tasks that name no problem stay in their clusters."""
    unnamed = {entry.task for entry, _ in values if not entry.problem}
    named = by_cluster((v for v in values if v[0].task not in unnamed), attrgetter("problem"))
    clustered = by_cluster(v for v in values if v[0].task in unnamed)
    return [[fmean(tasks)] for tasks in named] + clustered


def differences(a: Iterable[Entry], b: Iterable[Entry]) -> Differences:
    """a's scores less b's. A problem counts as one only if both sides record it."""
    theirs = {(entry.task, entry.seed): entry for entry in b}
    return [
        (own if own.problem == other.problem else own._replace(problem=""), own.score - other.score)
        for own in a
        if (other := theirs.get((own.task, own.seed)))
        if own.score is not None and other.score is not None
    ]


def compare_patterns(
    condition: str, round_: str, entries: ByPattern, baselines: Mapping[str, str]
) -> list[Comparison]:
    """Test each pattern against its baseline, or with no baselines against every other."""
    variants = [(name, baselines[name]) for name in entries if baselines.get(name) in entries]
    pairs = variants if baselines else list(combinations(entries, 2))
    samples = {(a, b): differences(entries[a], entries[b]) for a, b in pairs}
    at_worst = {(a, b): _least_favourable(entries[a], entries[b]) for a, b in pairs}
    return compare_pairs(condition, round_, samples, at_worst)


def _least_favourable(a: Sequence[Entry], b: Sequence[Entry]) -> Differences:
    """The `differences` if each unfinished episode and open mark went against the leader."""
    a_leads = sum(gap for _, gap in differences(a, b)) > 0

    def filled(side: Sequence[Entry], score: bool) -> Iterable[Entry]:
        return (e._replace(score=float(score)) if e.unfinished or e.unsure else e for e in side)

    return differences(filled(a, not a_leads), filled(b, a_leads))


def _p(sample: Differences, least_favourable: Differences) -> float:
    seen, at_worst = by_problem(sample), by_problem(least_favourable)
    if at_worst == seen:
        return stats.paired(seen)
    same_sign = sum(map(sum, seen)) * sum(map(sum, at_worst)) > 0
    return max(stats.paired(seen), stats.paired(at_worst)) if same_sign else 1.0


def compare_pairs(
    condition: str,
    round_: str,
    samples: Mapping[tuple[str, str], Differences],
    at_worst: Mapping[tuple[str, str], Differences] | None = None,
) -> list[Comparison]:
    """Test one family of pairs, each given as its `differences`.

    A gap must also hold in `at_worst`, the same pairs' least favourable differences.
    """
    tested = [pair for pair, own in samples.items() if count_tasks(e for e, _ in own) > 1]
    ps = [_p(samples[pair], (at_worst or samples)[pair]) for pair in tested]
    return [
        Comparison((condition, round_, *pair), samples[pair], p, p_holm, len(tested))
        for pair, p, p_holm in zip(tested, ps, stats.holm(ps), strict=True)
    ]
