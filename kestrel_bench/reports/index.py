"""results/README.md: for each suite, a table of the models against the patterns."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from urllib.parse import quote

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.log import read_run, runs_in, write_whole
from kestrel_bench.core.model import Json
from kestrel_bench.core.records import UNREADABLE
from kestrel_bench.core.text import markdown
from kestrel_bench.reports import published
from kestrel_bench.reports.entries import CODING, grouped
from kestrel_bench.suites.built_in import SHIPPED
from kestrel_bench.suites.load import fingerprint, load_suite

_HEADING = "# Kestrel Bench results\n"
_Line = tuple[str, dict[str, str]]  # a linked name, and a cell for each pattern


def write_index(results: Path, create: bool) -> None:
    """A README.md that is the user's own is left alone. Without `create`, none is begun."""
    path = results / "README.md"
    if not (path.read_bytes().startswith(_HEADING.encode()) if path.exists() else create):
        return
    runs = []
    for folder in runs_in(results):
        with suppress(UsageError, OSError, *UNREADABLE):  # one run's damage must not hide the rest
            run, summary = read_run(folder), json.loads((folder / "summary.json").read_bytes())
            runs.append((run, (_link(folder, run), _cells(summary["rows"]))))
    parts = [_HEADING, "Each cell has the right answers, and the tokens that a task took.\n"]
    studies = [line[0] for run, line in runs if run["baselines"] or not run["suite"]]
    on_suites = (each for each in runs if each[1][0] not in studies)
    for own in grouped(on_suites, lambda each: each[0]["suite"]).values():
        name, lines = _suite_name(own[0][0]), [line for _, line in own]
        if name == "built-in":
            lines.append((published.LABEL, _published_cells()))
        parts += [f"## Suite: {markdown(name)}\n", _table(lines, own[0][0]["patterns"])]
        parts += [f"{markdown(published.CREDIT)}\n"] * (name == "built-in")
    parts += ["## Studies\n", "".join(f"- {link}\n" for link in studies)] * bool(studies)
    write_whole(path, "\n".join(parts))


def _link(folder: Path, run: Json) -> str:
    about = [run["experiment"], run["name"], folder.name.rpartition("-")[2]]
    name = f"{run['model']['name']} ({', '.join(filter(None, about))})"
    return f"[{markdown(name)}]({quote(folder.name)}/README.md)"


def _cells(rows: Sequence[Json]) -> dict[str, str]:
    def text(row: Json) -> str:
        if row["round"] == CODING:
            return f"hidden tests {sum(row['passed']) / row['scored']:.3g}/{row['hidden']}"
        tokens = "" if row["avg_tokens"] is None else f", {row['avg_tokens']:,.0f} tokens"
        left = [f"{row[key]:,} {key}" for key in ("unsure", "unfinished") if row.get(key)]
        aside = f" ({', '.join(left)})" if left else ""
        return f"{row['correct']:,}/{row['scored']:,}{tokens}{aside}"

    patterns = grouped((row for row in rows if row["scored"]), lambda row: str(row["pattern"]))
    return {name: "; ".join(map(text, own)) for name, own in patterns.items()}


def _published_cells() -> dict[str, str]:
    return {
        pattern: f"{figures.correct}/{published.EPISODES}, {figures.tokens:,} tokens; "
        f"hidden tests {fmean(figures.passed):g}/{published.HIDDEN_TESTS}"
        for pattern, figures in published.FIGURES.items()
    }


def _suite_name(run: Json) -> str:
    if run["suite_location"]:
        return Path(run["suite_location"]).name or run["suite"][:8]
    same = (name for name, at in SHIPPED.items() if fingerprint(load_suite(at)) == run["suite"])
    return str(next(same, run["suite"][:8]))


def _table(lines: Sequence[_Line], order: Sequence[str]) -> str:
    played = [name for _, cells in lines for name in cells]
    patterns = [name for name in dict.fromkeys([*order, *played]) if name in played]
    rows = [["Model", *map(markdown, patterns)], ["---"] * (len(patterns) + 1)]
    rows += [[name, *(cells.get(pattern, "-") for pattern in patterns)] for name, cells in lines]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
