"""The tables of a run, as cells that are not yet escaped or laid out."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from kestrel_bench.core.prices import dollars
from kestrel_bench.core.text import WIDTH, count, p_value, table, wrapped
from kestrel_bench.reports.advice import OUTCOMES
from kestrel_bench.reports.entries import CODING, Entry, grouped
from kestrel_bench.reports.rows import Comparison, Row, kind_order
from kestrel_bench.reports.stats import Interval

_Item = TypeVar("_Item", Row, Comparison, Entry)
MONEY = "$ per 1,000"
_CAPTIONS = {
    MONEY: f"{MONEY} is what a thousand episodes cost at the run's prices.",
    "95% CI": "95% CI is the range in which the true score probably lies.",
    "Unsure": "Unsure are the episodes that code could not mark. They count as wrong for now.",
    "Strict": "Strict also counts an episode as wrong if any reply in it was cut off.",
    "Right, form aside": "Right, form aside also counts a right answer in the wrong form.",
}


@dataclass(frozen=True)
class Table:
    title: str
    columns: Mapping[str, Sequence[object]]  # by header
    keys: int = 1  # the first columns, which say what a line is about
    caption: str = ""

    def __post_init__(self) -> None:
        """A column with nothing in it is left out."""
        kept = {
            name: cells
            for place, (name, cells) in enumerate(self.columns.items())
            if place < self.keys or any(cell not in (None, "") for cell in cells)
        }
        object.__setattr__(self, "columns", kept)

    def rows(self) -> Iterator[Sequence[object]]:
        return zip(*self.columns.values(), strict=True)

    def as_markdown(self) -> str:
        return table(self.rows(), list(self.columns))

    def for_terminal(self) -> str:
        """What is too wide goes on in a second table, with the key columns repeated."""

        def text(names: list[str]) -> str:
            rows = zip(*(self.columns[name] for name in names), strict=True)
            return table(rows, names, markdown=False)

        keys = list(self.columns)[: self.keys]
        parts: list[list[str]] = [[]]
        for name in list(self.columns)[self.keys :]:
            if parts[-1] and len(text([*keys, *parts[-1], name]).split("\n")[1]) > WIDTH:
                parts.append([])
            parts[-1].append(name)
        body = (text(keys + part) for part in parts)
        return "\n\n".join(filter(None, [wrapped(self.title), *body, wrapped(self.caption)]))


def all_tables(rows: Sequence[Row], pairs: Sequence[Comparison]) -> Iterator[Table]:
    if rows:
        yield from (*score_tables(rows), *topic_tables(rows), cost_table(rows))
        yield from filter(None, [cause_table(rows), comparison_table(pairs), repeat_table(rows)])


def score_tables(rows: Sequence[Row]) -> Iterator[Table]:
    """One for each round. A column is a line here, and a new figure a field of `rows.Row`."""
    for round_, own in grouped(rows, lambda row: row.round).items():
        columns = _coding(own) if round_ == CODING else _scores(own)
        columns["Avg tokens"] = [tokens(row) for row in own]
        columns["Avg calls"] = [number(row.avg_calls, 1) for row in own]
        if is_priced(own):
            columns[MONEY] = [money(row) for row in own]
        if round_ == CODING:
            columns["Who wrote the file"] = [_writers(row) for row in own]
        caption = " ".join(text for name, text in _CAPTIONS.items() if name in columns)
        yield _table(title(round_), own, columns, caption)


def topic_tables(rows: Sequence[Row]) -> Iterator[Table]:
    for (condition, _), own in grouped(rows, lambda row: (row.condition, row.round)).items():
        if topics := sorted({topic for row in own for topic in row.topics}):
            columns = {row.pattern: [_of(row.topics.get(t)) for t in topics] for row in own}
            caption = "Right answers on each topic. These few questions are not tested for luck."
            yield Table(f"By topic {condition}".strip(), {"Topic": topics, **columns}, 1, caption)


def cost_table(rows: Sequence[Row]) -> Table:
    def column(value: Callable[[Row], float | None]) -> list[str | None]:
        known = any(value(row) is not None for row in rows)
        return [number(value(row)) or ("unknown" if known and row.scored else None) for row in rows]

    columns: dict[str, Sequence[object]] = {
        "Sent": column(lambda row: row.cost.sent),
        "Cached": column(lambda row: row.cost.cached),
        "Newly read": column(lambda row: row.cost.read),
        "Written": column(lambda row: row.cost.written),
        "New (est.)": column(lambda row: row.cost.new),
        "Seconds": [number(row.cost.seconds, 1) for row in rows],
        "Per correct": [
            (number(row.cost.tokens_per_correct) or "unknown") if row.correct else None
            for row in rows
        ],
    }
    caption = (
        "Tokens and seconds an episode, and tokens sent and written per correct answer. New is an "
        "estimate: the tokens written, plus those that a perfect prefix cache would leave to read."
    )
    return _table("Cost", rows, columns, caption, rounds=True)


def cause_table(rows: Sequence[Row]) -> Table | None:
    if not (failing := [row for row in rows if row.causes]):
        return None
    columns = {
        "Episodes": [f"{sum(row.causes.values()):,}" for row in failing],
        "Causes": [", ".join(f"{c} ({n:,})" for c, n in row.causes.items()) for row in failing],
    }
    columns["Lost to"] = [", ".join(f"{k} ({n:,})" for k, n in r.lost_to.items()) for r in failing]
    named = {cause for row in failing for cause in row.causes}
    caption = " ".join(f"{name}: {what}." for name, (what, _) in OUTCOMES.items() if name in named)
    return _table("Causes of failure", failing, columns, caption, rounds=True)


def comparison_table(pairs: Sequence[Comparison]) -> Table | None:
    if not pairs:
        return None
    columns = _keys(pairs, rounds=True)
    columns["A"], columns["B"] = [pair.a for pair in pairs], [pair.b for pair in pairs]
    caption = (
        "A's score less B's in percentage points, on the tasks and seeds that both finished. p is "
        "how often luck alone would give such a gap. It is significant if p is at most 0.05 after "
        "Holm's correction for the number of pairs. The intervals are not corrected. Tasks needed "
        "is a rough figure, and assumes that the gap seen is the true one."
    ) + two_claims(pairs)
    needed = {"Tasks needed": [number(pair.tasks_needed) for pair in pairs]}
    return Table("Comparisons", {**columns, **tested(pairs), **needed}, len(columns), caption)


def tested(pairs: Sequence[Comparison]) -> dict[str, Sequence[object]]:
    columns: dict[str, Sequence[object]] = {
        "Tasks": [f"{pair.tasks:,}" for pair in pairs],
        "Problems": [number(pair.problems) for pair in pairs],
        "A - B": [_signed(pair.difference) for pair in pairs],
        "95% CI": [" to ".join(map(_signed, pair.interval)) for pair in pairs],
        "p": [p_value(pair.p) for pair in pairs],
        "p (Holm)": [p_value(pair.p_holm) for pair in pairs],
        "Significant": ["yes" if pair.established else "no" for pair in pairs],
        "p_templates": [p_value(pair.p_templates) for pair in pairs],
    }
    if not any(pair.problems for pair in pairs):
        del columns["Problems"], columns["p_templates"]
    return columns


def two_claims(pairs: Sequence[Comparison]) -> str:
    """The end of a caption for `tested`."""
    if not any(pair.problems for pair in pairs):
        return ""
    return (
        " Where Problems is given, the figures count each distinct problem once, and are about "
        "questions like this suite's. Only p_templates, which is not corrected, is about new kinds "
        "of question: it counts each template once."
    )


def repeat_table(rows: Sequence[Row]) -> Table | None:
    if not (rows := [row for row in rows if row.repeated]):
        return None
    columns: dict[str, Sequence[object]] = {
        "Seeds agreed": [f"{row.agreed:,}/{row.repeated:,}" for row in rows]
    }
    caption = "Tasks on which every seed got the same score. Repeats are not counted as more tasks."
    for k in range(max(len(row.pass_k) for row in rows)):
        shares = (row.pass_k[k] if k < len(row.pass_k) else None for row in rows)
        columns[f"pass^{k + 1}"] = [number(share, 3) for share in shares]
    if len(columns) > 1:
        caption += " pass^k is the chance that k repeats of a task are all correct."
    return _table("Repeats", rows, columns, caption, rounds=True)


def task_table(entries: Sequence[Entry]) -> Table:
    """One pattern's episodes in one round."""
    columns = _keys(entries)
    columns["Task"] = [entry.task for entry in entries]
    if len({entry.seed for entry in entries}) > 1:
        columns["Seed"] = [entry.seed for entry in entries]
    keys = len(columns)
    if entries[0].round == "questions":
        columns["Question"] = [entry.question for entry in entries]
    if entries[0].round == CODING:
        columns["Passed"] = [entry.passed for entry in entries]
        columns["Expected"] = [entry.expected for entry in entries]
        columns["Written by"] = [None if e.score is None else e.writer or "nobody" for e in entries]
    else:
        columns["Score"] = ["unsure" if e.unsure else _score(e.score) for e in entries]
        columns["Answer"] = [entry.answer for entry in entries]
        columns["Expected"] = [entry.expected for entry in entries]
    columns["Ending"] = [entry.ending for entry in entries]
    columns["Tokens"] = [number(entry.tokens) or "unknown" for entry in entries]
    columns["Calls"] = [entry.calls for entry in entries]
    columns["Cause"] = [entry.cause or "" for entry in entries]
    columns["Lost to"] = [entry.lost_to for entry in entries]
    columns["Explanation"] = [entry.explanation or "" for entry in entries]
    return Table(title(entries[0].round), columns, keys)


def _score(score: float | None) -> str | None:
    return None if score is None else f"{score:.4g}"


def title(round_: str) -> str:
    return round_[:1].upper() + round_[1:]


def number(value: float | None, places: int = 0) -> str | None:
    return None if value is None else f"{value:,.{places}f}"


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"


def has_fractions(rows: Sequence[Row]) -> bool:
    return any(abs((row.mean_score or 0) - (row.accuracy or 0)) > 1e-9 for row in rows)


def correct(row: Row) -> str:
    return f"{row.correct:,}/{row.scored:,}{_errors(row)}"


def hidden_tests(row: Row) -> str:
    passed = f"{', '.join(map(str, row.passed))} of {row.hidden}" if row.passed else "none scored"
    return passed + _errors(row)


def tokens(row: Row) -> str | None:
    if row.avg_tokens is None:
        return "unknown" if row.scored else None
    aside = f" ({row.unknown_tokens:,} unknown)" if row.unknown_tokens else ""
    return f"{row.avg_tokens:,.0f}{aside}"


def is_priced(rows: Sequence[Row]) -> bool:
    return any(row.cost.money is not None for row in rows)


def money(row: Row) -> str | None:
    if row.cost.money is None:
        return "unknown" if row.scored else None
    return dollars(1000 * row.cost.money).removeprefix("$")


def span(interval: Interval | None) -> str | None:
    return interval and f"{interval[0] * 100:.0f}-{interval[1]:.0%}"


def _scores(rows: Sequence[Row]) -> dict[str, Sequence[object]]:
    columns: dict[str, Sequence[object]] = {"Correct": [correct(row) for row in rows]}
    if any(row.unsure for row in rows):
        columns["Unsure"] = [row.unsure for row in rows]
    if any(row.interval for row in rows):
        columns["95% CI"] = [span(row.interval) for row in rows]
    if has_fractions(rows):
        columns["Mean score"] = [percent(row.mean_score) for row in rows]
    columns |= _strict(rows)
    if any(row.right_form_aside != row.correct for row in rows):
        columns["Right, form aside"] = [f"{row.right_form_aside:,}/{row.scored:,}" for row in rows]
    for kind in sorted({kind for row in rows for kind in row.kinds}, key=kind_order):
        columns[kind] = [_of(row.kinds.get(kind)) for row in rows]
    return columns


def _of(pair: tuple[int, int] | None) -> str | None:
    return pair and f"{pair[0]:,}/{pair[1]:,}"


def _coding(rows: Sequence[Row]) -> dict[str, Sequence[object]]:
    columns: dict[str, Sequence[object]] = {"Hidden tests passed": [hidden_tests(r) for r in rows]}
    if strict := _strict(rows):
        columns["Correct"] = [f"{row.correct}/{row.scored}" for row in rows]
    return columns | strict


def _strict(rows: Sequence[Row]) -> dict[str, Sequence[object]]:
    if all(row.strict == row.correct for row in rows):
        return {}
    return {"Strict": [f"{row.strict:,}/{row.scored:,}" for row in rows]}


def _errors(row: Row) -> str:
    left_out = [count(row.errors, "error")] if row.errors else []
    left_out += [f"{row.unfinished:,} unfinished"] if row.unfinished else []
    return f" ({', '.join(left_out)})" if left_out else ""


def _writers(row: Row) -> str | None:
    names = Counter(writer or "nobody" for writer in row.writers)
    return ", ".join(f"{n} ({names[n]})" if len(names) > 1 else n for n in names) or None


def _signed(share: float) -> str:
    return f"{round(share * 100, 1) + 0.0:+.1f}"  # adding 0.0 turns -0.0 into 0.0


def _keys(items: Sequence[_Item], rounds: bool = False) -> dict[str, Sequence[object]]:
    columns: dict[str, Sequence[object]] = {}
    if any(item.condition for item in items):
        columns["Condition"] = [item.condition for item in items]
    if rounds and (len({item.round for item in items}) > 1 or not columns):
        columns["Round"] = [item.round for item in items]
    return columns


def _table(
    name: str,
    rows: Sequence[Row],
    columns: Mapping[str, Sequence[object]],
    caption: str,
    rounds: bool = False,
) -> Table:
    keys = _keys(rows, rounds) | {"Pattern": [row.pattern for row in rows]}
    return Table(name, {**keys, **columns}, len(keys), caption)
