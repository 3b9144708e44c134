"""The tables of a run, as cells that are not yet escaped or laid out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from kestrel_bench.core.prices import dollars
from kestrel_bench.core.text import WIDTH, count, p_value, table, wrapped
from kestrel_bench.reports.advice import OUTCOMES
from kestrel_bench.reports.entries import CODING, Entry, grouped, value_text
from kestrel_bench.reports.rows import Comparison, Row, kind_order

Line = Mapping[str, object]  # cells by header; None is a cell without a value

_KEYS = ("Condition", "Round", "Pattern", "Run", "A", "B")  # these say what a line is about
# A table's caption explains the columns that it has.
_MEANINGS = {
    "$ per 1,000": "$ per 1,000 is what a thousand episodes cost at the run's prices.",
    "95% CI": "95% CI is the range in which the true figure probably lies.",
    "Unsure": "Unsure are the episodes that code could not mark. They count as wrong for now.",
    "Strict": "Strict also counts an episode as wrong if any reply in it was cut off.",
    "Right, form aside": "Right, form aside also counts a right answer in the wrong form.",
    "New (est.)": "New is an estimate: the tokens written, plus those that a perfect prefix cache "
    "would leave to read.",
    "Per correct": "Per correct is the tokens sent and written for each correct answer.",
    "Problems": "Where Problems is given, the figures count each distinct problem once, and are "
    "about questions like this suite's.",
    "Significant": "p is how often luck alone would give such a gap. A gap is significant if p is "
    "at most 0.05 after Holm's correction for the number of pairs. No other column is corrected.",
    "p_templates": "p_templates is about new kinds of question: it counts each template once.",
    "Tasks needed": "Tasks needed is rough, and assumes that the gap seen is the true one.",
    "pass^1": "pass^k is the chance that k repeats of a task are all correct.",
}


class Table:
    """A table of these lines. A column with nothing in it is left out."""

    def __init__(self, lines: Iterable[Line], title: str = "", note: str = "") -> None:
        given = list(lines)
        headers = dict.fromkeys(header for line in given for header in line)
        columns = {header: [line.get(header) for line in given] for header in headers}
        self.columns = {
            header: cells
            for header, cells in columns.items()
            if any(cell not in (None, "") for cell in cells)
        }
        self.title = title[:1].upper() + title[1:]
        self.caption = " ".join(filter(None, [note, *map(_MEANINGS.get, self.columns)]))

    def rows(self, headers: Sequence[str] = ()) -> Iterator[Sequence[object]]:
        """The cells of each line, under these headers or else under all."""
        return zip(*(self.columns[header] for header in headers or self.columns), strict=True)

    def as_markdown(self) -> str:
        return table(self.rows(), list(self.columns))

    def for_terminal(self) -> str:
        """What is too wide goes on in a second table, with the key columns repeated."""

        def text(headers: list[str]) -> str:
            return table(self.rows(headers), headers, markdown=False)

        keys = [name for place, name in enumerate(self.columns) if not place or name in _KEYS]
        parts: list[list[str]] = []
        for name in (name for name in self.columns if name not in keys):
            if not parts or len(text([*keys, *parts[-1], name]).split("\n")[1]) > WIDTH:
                parts.append([])
            parts[-1].append(name)
        body = (text(keys + part) for part in parts)
        return "\n\n".join(filter(None, [wrapped(self.title), *body, wrapped(self.caption)]))


def all_tables(rows: Sequence[Row], pairs: Sequence[Comparison]) -> list[Table]:
    """Every table of a run that has something in it."""
    tables = [*main_tables(rows), _cause_table(rows), comparison_table(pairs), _repeat_table(rows)]
    return [each for each in tables if each.columns]


def main_tables(rows: Sequence[Row]) -> Iterator[Table]:
    """The scores of each round, the scores by topic, and the cost."""
    yield from map(score_table, grouped(rows, lambda row: row.round).values())
    for (condition, _), own in grouped(rows, lambda row: (row.condition, row.round)).items():
        if topics := sorted({topic for row in own for topic in row.topics}):
            lines = ({"Topic": t} | {r.pattern: _of(r.topics.get(t)) for r in own} for t in topics)
            note = "Right answers on each topic. These few questions are not tested for luck."
            yield Table(lines, f"By topic {condition}".strip(), note)
    if rows:
        yield Table(map(_cost_line, rows), "Cost", "Tokens and seconds are for one episode.")


def score_table(rows: Sequence[Row]) -> Table:
    """The table of one round."""
    kinds = sorted({kind for row in rows for kind in row.kinds}, key=kind_order)
    lines = []
    for row in rows:
        scores = {"Condition": row.condition, "Pattern": row.pattern, **score_cells(row, rows)}
        by_kind = {kind: _of(row.kinds.get(kind)) for kind in kinds if row.round != CODING}
        writers = ", ".join(dict.fromkeys(writer or "nobody" for writer in row.writers))
        lines.append({**scores, **by_kind, **cost_cells(row), "Who wrote the file": writers})
    return Table(lines, rows[0].round)


def score_cells(row: Row, among: Sequence[Row], strict: bool = False) -> Line:
    """A row's score. What only repeats Correct in every row `among` those shown is left empty."""
    left_out = [count(row.errors, "error")] if row.errors else []
    left_out += [f"{row.unfinished:,} unfinished"] if row.unfinished else []
    aside = f" ({', '.join(left_out)})" if left_out else ""
    if row.round == CODING:
        passed = f"{', '.join(map(str, row.passed))} of {row.hidden}"
        return {"Hidden tests passed": (passed if row.passed else "none scored") + aside}
    fractions = any(abs((r.mean_score or 0) - (r.accuracy or 0)) > 1e-9 for r in among)
    strict = strict or any(each.strict != each.correct for each in among)
    other_forms = any(each.right_form_aside != each.correct for each in among)
    return {
        "Correct": f"{row.correct:,}/{row.scored:,}{aside}",
        "Unsure": row.unsure or None,
        "95% CI": row.interval and f"{row.interval[0] * 100:.0f}-{row.interval[1]:.0%}",
        "Mean score": _number(row.mean_score, ".1%") if fractions else None,
        "Strict": _of((row.strict, row.scored)) if strict else None,
        "Right, form aside": _of((row.right_form_aside, row.scored)) if other_forms else None,
    }


def cost_cells(row: Row) -> Line:
    """What stands beside a row's score."""
    aside = f" ({row.unknown_tokens:,} unknown)" if row.unknown_tokens else ""
    tokens = "unknown" if row.avg_tokens is None else f"{row.avg_tokens:,.0f}{aside}"
    money = row.cost.money
    return {
        "Avg tokens": tokens if row.scored else None,
        "Avg calls": _number(row.avg_calls, ",.1f"),
        "$ per 1,000": None if money is None else dollars(1000 * money).removeprefix("$"),
    }


def _cost_line(row: Row) -> Line:
    return {
        **_keys(row),
        "Sent": _number(row.cost.sent),
        "Cached": _number(row.cost.cached),
        "Newly read": _number(row.cost.read),
        "Written": _number(row.cost.written),
        "New (est.)": _number(row.cost.new),
        "Seconds": _number(row.cost.seconds, ",.1f"),
        "Per correct": _number(row.cost.tokens_per_correct),
    }


def _cause_table(rows: Sequence[Row]) -> Table:
    def line(row: Row) -> Line:
        causes = {"Episodes": f"{sum(row.causes.values()):,}", "Causes": _tally(row.causes)}
        return {**_keys(row), **causes, "Lost to": _tally(row.lost_to)}

    named = {cause for row in rows for cause in row.causes}
    note = " ".join(f"{name}: {what}." for name, (what, _) in OUTCOMES.items() if name in named)
    return Table((line(row) for row in rows if row.causes), "Causes of failure", note)


def comparison_table(pairs: Sequence[Comparison]) -> Table:
    """The paired tests, with their rounds if there are several."""
    several = len({pair.round for pair in pairs}) > 1
    lines = (
        {
            "Condition": pair.condition,
            "Round": pair.round if several else None,
            "A": pair.a,
            "B": pair.b,
            "Tasks": _number(pair.tasks),
            "Problems": _number(pair.problems),
            "A - B": _signed(pair.difference),
            "95% CI": " to ".join(map(_signed, pair.interval)),
            "p": p_value(pair.p),
            "p (Holm)": p_value(pair.p_holm),
            "Significant": "yes" if pair.established else "no",
            "p_templates": p_value(pair.p_templates) if pair.problems else None,
            "Tasks needed": _number(pair.tasks_needed),
        }
        for pair in pairs
    )
    note = "A's score less B's in percentage points, on the tasks and seeds that both finished."
    return Table(lines, "Comparisons", note)


def _repeat_table(rows: Sequence[Row]) -> Table:
    def line(row: Row) -> Line:
        chances = {f"pass^{k}": f"{share:.3f}" for k, share in enumerate(row.pass_k, 1)}
        return {**_keys(row), "Seeds agreed": _of((row.agreed, row.repeated)), **chances}

    note = "Tasks on which every seed got the same score. Repeats are not counted as more tasks."
    return Table((line(row) for row in rows if row.repeated), "Repeats", note)


def task_table(entries: Sequence[Entry]) -> Table:
    """One pattern's episodes in one round."""
    several = len({entry.seed for entry in entries}) > 1
    has_questions = entries[0].round == "questions"
    return Table(
        {
            "Condition": entry.condition,
            "Task": entry.task,
            "Seed": entry.seed if several else None,
            "Question": _last_turn(entry) if has_questions else None,
            "Score": "unsure" if entry.unsure else _number(entry.score, ".4g"),
            "Answer": entry.answer,
            "Passed": entry.passed,
            "Expected": entry.expected,
            "Written by": entry.writer,
            "Ending": entry.ending,
            "Tokens": _number(entry.tokens) or "unknown",
            "Calls": entry.calls,
            "Cause": entry.cause or "",
            "Lost to": entry.lost_to,
            "Explanation": entry.explanation or "",
        }
        for entry in entries
    )


def _last_turn(entry: Entry) -> str | None:
    return value_text(" ".join(entry.turns[-1].split()), 200) if entry.turns else None


def _keys(row: Row) -> Line:
    return {"Condition": row.condition, "Round": row.round, "Pattern": row.pattern}


def _number(value: float | None, form: str = ",.0f") -> str | None:
    return None if value is None else format(value, form)


def _of(pair: tuple[int, int] | None) -> str | None:
    return pair and f"{pair[0]:,}/{pair[1]:,}"


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({number:,})" for name, number in counts.items())


def _signed(share: float) -> str:
    return f"{round(share * 100, 1) + 0.0:+.1f}"  # adding 0.0 turns -0.0 into 0.0
