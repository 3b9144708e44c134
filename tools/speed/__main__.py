"""Measure the figures of docs/speed.md, and print them as one table."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

from kestrel_bench.core.log import read_run, runs_in
from kestrel_bench.core.progress import say
from kestrel_bench.core.text import table
from kestrel_bench.models import hardware
from tools.speed import engine, harness


def _main() -> None:
    parts: dict[str, Callable[[], Iterator[tuple[str, str]]]] = {
        "cpu": lambda: harness.cpu_per_call(args.peers),
        "slots": harness.busy_slots,
        "startup": harness.startup_and_grading,
        "scale": harness.scale,
        "floor": lambda: engine.floor(args.run, args.model),
        "replay": lambda: engine.replay(args.run, args.model, args.tasks.split(",")),
        "tuning": lambda: engine.tuning(args.run, args.model),
    }
    runs = (run for run in runs_in(Path("results/reference")) if run.name.startswith("bench-"))
    reference = next((run for run in runs if not read_run(run)["name"]), None)
    parser = argparse.ArgumentParser(prog="python -m tools.speed", description=__doc__)
    parser.add_argument("--part", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--peers", help="the Python of an environment with speed/peers.txt")
    parser.add_argument("--run", type=Path, default=reference, help="the log to replay")
    parser.add_argument("--model", default="smollm2-1.7b", help="the model that made that log")
    parser.add_argument("--tasks", default="q01,q02", help="the sample to replay")
    args = parser.parse_args()
    rows = []
    for part in args.part:
        for row in parts[part]():
            say(": ".join(row))
            rows.append(row)
    print(table(rows, ["Figure", "Measured"]))
    print(f"\nHardware: {hardware.describe()}")


_main()
