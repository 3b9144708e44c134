"""The ledger study's tables and plot."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kestrel_bench.reports.parts import Heading, Part, Plot, Records, table
from studies.shared import average, by_arm, finding, formatted, mean, per_arm

MAIN_CARRIER = " carrier=main"  # added to a condition when the main model runs the relays
# Defaults for the measures that older runs lack. None shows as an empty cell.
_OLD_LOGS = {"unclear": None, "guessed": None, "carrier": "", "retries": 0}


def describe(folder: Path, records: Records) -> Iterator[Part]:
    if not (conditions := by_arm(records, lambda record: _OLD_LOGS | record.measures)):
        return
    lines = {}
    for condition, arms in conditions.items():
        lines[_in_words(condition)] = {arm: _by_hop(runs, "intact") for arm, runs in arms.items()}
        shares = {arm: mean(r["arrived"] / r["records"] for r in own) for arm, own in arms.items()}
        yield finding(f"Accounts delivered ({_in_words(condition)})", shares, arms)
    labels = "Accounts intact", "Hop (0 is the first agent)"
    yield Plot("ledger.png", "Accounts surely intact after each hop", lines, *labels)
    for condition, arms in conditions.items():
        yield Heading(f"What arrived: {_in_words(condition)}")
        yield per_arm(arms, _delivery_cells)
        for fate in ("intact", "unclear"):
            yield table(
                {f"{fate.title()} after": arm}
                | {f"Hop {hop}": formatted(share) for hop, share in _by_hop(runs, fate).items()}
                for arm, runs in arms.items()
            )
        yield per_arm(arms, _work_cells)
    yield (
        "Delivered is the score: the accounts that the final agent gave back exactly. Intact and "
        "Unclear are what code read in the last handoff; unclear is neither kept nor lost. "
        "Guessed accounts were delivered though that handoff had lost them. An empty run delivered "
        "none. It is an empty success if the handoff had none yet all calls ended normally, and "
        "stopped if code ended the chain. Accounts: runs counts the runs that delivered each "
        "number. Where conditions differ in both accounts and hops, compare the same hop."
    )
    yield from _cost_tables(conditions)


def _in_words(condition: str) -> str:
    words = re.sub(r"records=(\d+) hops=(\d+)", r"\1 accounts, up to hop \2", condition)
    return words.replace(MAIN_CARRIER, " on the main model").replace(" no-", ", no ")


def _cost_tables(conditions: dict[str, dict[str, list[Any]]]) -> Iterator[Part]:
    """Tables of handoff tokens against accounts delivered, by arm and by the relays' model."""
    sizes: dict[str, dict[tuple[str, str], list[Any]]] = {}
    for condition, arms in conditions.items():
        for arm, runs in arms.items():
            for run in runs:
                cells = sizes.setdefault(condition.removesuffix(MAIN_CARRIER), {})
                cells.setdefault((arm, run["carrier"]), []).append(run)
    for size, cells in sizes.items():
        yield Heading(f"Tokens against accounts: {size}")
        yield table(
            {"Handoff": arm, "Carrier": carrier or None, **_cost_cells(cells[arm, carrier])}
            for arm, carrier in sorted(cells)
        )


def _cost_cells(runs: list[Any]) -> dict[str, object]:
    tokens, accounts = (mean(run[key] for run in runs) for key in ("handoff_tokens", "arrived"))
    return {
        "Handoff tokens": formatted(tokens, ",.0f"),
        "Accounts delivered": formatted(accounts, ".1f"),
        "Tokens an account": formatted(tokens / accounts if tokens and accounts else None, ",.0f"),
        "Empty": average(run["arrived"] == 0 for run in runs),
        "Fallbacks": sum(run["fallbacks"] for run in runs),
    }


def _share(run: Any, fate: str, hop: int) -> float | None:
    return run[fate][hop] / run["records"] if run[fate] else None


def _by_hop(runs: list[Any], fate: str) -> dict[int, float | None]:
    hops = range(len(runs[0]["intact"]))
    return {hop: mean(_share(run, fate, hop) for run in runs) for hop in hops}


def _at_the_end(runs: list[Any], fate: str) -> str | None:
    return average(_share(run, fate, -1) if run["stopped_at"] is None else 0 for run in runs)


def _delivery_cells(runs: list[Any]) -> dict[str, object]:
    spread = sorted(Counter(run["arrived"] for run in runs).items(), reverse=True)
    return {
        "Runs": len(runs),
        "Delivered": average(run["arrived"] / run["records"] for run in runs),
        "Intact": _at_the_end(runs, "intact"),
        "Unclear": _at_the_end(runs, "unclear"),
        "Guessed": average(r["guessed"] and r["guessed"] / r["records"] for r in runs),
        "Perfect": average(run["arrived"] == run["records"] for run in runs),
        "Empty": average(run["arrived"] == 0 for run in runs),
        "Empty success": average(run["empty_success"] for run in runs),
        "Stopped": average(run["stopped_at"] is not None for run in runs),
        "Accounts: runs": ", ".join(f"{arrived}: {count}" for arrived, count in spread),
    }


def _work_cells(runs: list[Any]) -> dict[str, object]:
    return {
        "Handoff tokens": average((run["handoff_tokens"] for run in runs), ",.0f"),
        "Answered in head": average(run["in_head"] for run in runs),
        "Answered with tool": average(run["with_tool"] for run in runs),
        "Sent back": sum(run["retries"] for run in runs),
        "Fallbacks": sum(run["fallbacks"] for run in runs),
    }
