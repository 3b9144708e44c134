"""Measure the figures of docs/speed.md, and print them as one table."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

from kestrel_bench.core.progress import say
from kestrel_bench.core.text import table
from kestrel_bench.models import hardware
from tools.speed import engine, findings, harness, page, races

_TASKS = ["q01", "q02", "q03", "q05"]  # the first four on which no team loops


def _main() -> None:
    parts: dict[str, Callable[[], Iterator[tuple[str, str]]]] = {
        "cpu": lambda: harness.cpu_per_call(args.peers),
        "slots": harness.busy_slots,
        "startup": harness.startup_and_grading,
        "scale": harness.scale,
        "page": lambda: page.page(args.run),
        "findings": findings.measure,
        "races": races.measure,
        "replay": lambda: engine.replay(engine.sample(args.run, args.model, args.tasks)),
        "tuning": lambda: engine.tuning(engine.sample(args.run, args.model, args.tasks)),
    }
    reference = next(Path("results/reference").glob("bench-smollm3-*-easy-shop-*"), None)
    parser = argparse.ArgumentParser(prog="python -m tools.speed", description=__doc__)
    parser.add_argument("--part", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--peers", help="the Python of an environment with examples/frameworks.txt")
    parser.add_argument("--run", type=Path, default=reference, help="the log to replay")
    parser.add_argument("--model", default="smollm2-360m", help="the model to replay it on")
    parser.add_argument("--tasks", nargs="+", default=_TASKS, help="the sample to replay")
    args = parser.parse_args()
    rows = []
    for part in args.part:
        for row in parts[part]():
            say(": ".join(row))
            rows.append(row)
    print(table(rows, ["Figure", "Measured"]))
    print(f"\nHardware: {hardware.describe()}")


_main()
