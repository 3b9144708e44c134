"""`make speed`: replay logged requests on each engine from a cold start, and time them.

A reply may not pass its logged length, so that no chance loop decides an engine's time.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from tabulate import tabulate

# Only what release 4c23b5f has too, since this file also runs on that release's code.
from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.model import Json, ModelChoice
from kestrel_bench.models import engines, hardware

_ROOT = Path(__file__).resolve().parents[1]
_RELEASE = "4c23b5f"
_EASY, _BUILT_IN = "bench-smollm3-3b-q4-0-easy-shop-da5eea16", "bench-smollm3-3b-q4-0-5f154cb9"
_Episodes = list[list[Json]]  # each one's requests


def sample(name: str, questions: int = 2) -> _Episodes:
    """The requests to replay, in the order in which a run would begin their episodes."""
    if name == "patterns":  # all five on one question, and then on the next
        tasks = (_logged(_EASY, f"q{number:02}") for number in range(1, questions + 1))
        return [requests for task in tasks for requests in task.values()]
    if name == "short":  # eight prompts of 350 tokens, of which they share 280
        tasks = (_logged(_EASY, f"q{number:02}") for number in range(1, 9))
        return [[task["skills"][0] | {"max_tokens": 20}] for task in tasks]
    long = _logged(_BUILT_IN, "q16")["skills"][1]  # 1,956 tokens
    return [[long | {"max_tokens": 24}]] * 4


def _logged(run: str, task: str) -> dict[str, list[Json]]:
    from kestrel_bench.core.log import Log

    return {
        record.pattern: [
            c.request | {"max_tokens": c.usage.completion_tokens} for c in record.calls
        ]
        for record in Log(_ROOT / "results" / "reference" / run)
        if record.task == task
    }


def replay(choice: Json, episodes: _Episodes) -> Json:
    """Play as many episodes at once as the engine has slots. `choice` has ModelChoice's fields."""
    with engines.open_model(ModelChoice(**choice), lambda line: None) as opened:
        start = time.perf_counter()  # loading is not timed

        def play(requests: list[Json]) -> tuple[list[Json], float]:
            return [opened.complete(each)["timings"] for each in requests], time.perf_counter()

        with ThreadPoolExecutor(opened.slots) as pool:
            played = list(pool.map(play, episodes))
    calls = [timings for episode, _ in played for timings in episode]
    ends = [end - start for _, end in played]
    return {
        "Slots": opened.slots,
        "Seconds": round(max(ends), 1),
        "First episode": round(min(ends), 1),
        "Reading": round(sum(call["prompt_ms"] for call in calls) / 1000, 1),
        "Tokens read": sum(call["prompt_n"] for call in calls),
        "Tokens written": sum(call["predicted_n"] for call in calls),
    }


def _on_release(model: str, episodes: _Episodes) -> Json:
    with TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", _RELEASE, "kestrel_bench"], cwd=_ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        code = "import json, speed; print(json.dumps(speed.replay(*json.loads(input()))))"
        output = subprocess.check_output(
            [sys.executable, "-c", code],
            input=json.dumps([{"model": model}, episodes]).encode(),
            cwd=folder,
            env={**os.environ, "PYTHONPATH": os.pathsep.join([folder, str(_ROOT / "tools")])},
        )
    return dict(json.loads(output))


def _on_engine(engine: str, model: str, slots: int | None, episodes: _Episodes) -> Json:
    from kestrel_bench.models.programs import fast_program, wheel_program

    if not (program := wheel_program() if engine == "wheel" else fast_program()):
        raise UsageError("there is no fast build to measure: run `make fast` first")
    with patch.object(engines, "find_program", lambda: program):
        return replay({"model": model, "jobs": slots}, episodes)


def main(argv: list[str] | None = None) -> None:
    """Print a row for each engine."""
    names = [_RELEASE, "wheel", "fast"]
    parser = argparse.ArgumentParser(prog="python -m tools.speed", description=__doc__)
    parser.add_argument("--engine", nargs="+", choices=names, default=names)
    parser.add_argument("--model", default="smollm3-3b")
    parser.add_argument("--sample", choices=["patterns", "short", "long"], default="patterns")
    parser.add_argument("--questions", type=int, choices=range(1, 49), default=2, metavar="N")
    parser.add_argument("--slots", type=int, help="for the wheel and the fast build")
    args = parser.parse_args(argv)
    episodes, rows = sample(args.sample, args.questions), []
    for engine in args.engine:
        print(f"Replaying {sum(map(len, episodes))} requests on {engine}.", file=sys.stderr)
        if engine == _RELEASE:
            rows.append({"Engine": engine, **_on_release(args.model, episodes)})
        else:
            rows.append({"Engine": engine, **_on_engine(engine, args.model, args.slots, episodes)})
    print(tabulate(rows, "keys", "github"))
    print(f"\n{args.model} on {hardware.name(hardware.describe())}")


if __name__ == "__main__":
    try:
        main()
    except UsageError as error:
        sys.exit(f"error: {error}")
