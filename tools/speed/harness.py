"""What the harness itself costs, against a server that takes no thought."""

import io
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch
from urllib.request import ProxyHandler, build_opener

import bench
from kestrel_bench import main
from kestrel_bench.core.log import Log, runs_in
from kestrel_bench.sandbox.workspace import check
from kestrel_bench.suites.load import load_suite

_Rows = Iterator[tuple[str, str]]
_ROOT = Path(__file__).resolve().parents[2]
_EPISODES, _ROUNDS = 200, 3


@contextmanager
def _server(slots: int, delay: float) -> Iterator[str]:
    command = [sys.executable, str(_ROOT / "tools" / "speed" / "server.py"), str(slots), str(delay)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield process.stdout.readline().decode().strip()


def run_skills(url: str, results: str, seeds: int, only: str = "q01") -> Path:
    """A whole run from its command line, log included, but without the reports at its end."""
    flags = ["--base-url", url, "--results", results, "--no-preflight", "--pattern", "skills"]
    flags += ["--only", only, "--seed", *map(str, range(seeds))]
    with patch("kestrel_bench.runs.runner.publish"), redirect_stderr(io.StringIO()) as errors:
        if main(bench.EXPERIMENT, flags):
            raise RuntimeError(errors.getvalue())
    return runs_in(Path(results))[0]


def cpu_per_call(peers: str | None) -> _Rows:
    seconds = defaultdict(list)
    with _server(1, 0) as url, TemporaryDirectory() as scratch:
        record = next(iter(Log(run_skills(url, scratch, 10))))
        first, second = (call.request for call in record.calls)
        job = {"url": f"{url}/v1", "request": first, "document": second["messages"][-1]["content"]}
        for turn in range(_ROUNDS):  # in turns, so that a busy moment falls on all alike
            start = time.process_time()
            run_skills(url, f"{scratch}/{turn}", _EPISODES)
            seconds["Kestrel Bench"].append((time.process_time() - start) / (2 * _EPISODES))
            if peers:
                output = subprocess.check_output(
                    [peers, "-I", str(_ROOT / "tools" / "speed" / "peers.py")],
                    input=json.dumps({**job, "episodes": _EPISODES}).encode(),
                    env={},  # no variable can turn on a peer's tracing or give it a key
                )
                for name, each in json.loads(output).items():
                    seconds[name].append(each)
    ours = median(seconds["Kestrel Bench"])
    for name, samples in seconds.items():
        ratio = "" if name == "Kestrel Bench" else f"; ours is {ours / median(samples):.2f} of it"
        yield f"CPU a call, {name}", f"{median(samples) * 1000:.1f} ms{ratio}"


def busy_slots() -> _Rows:
    with _server(16, 0.2) as url, TemporaryDirectory() as scratch:
        run_skills(url, scratch, 512)
        with build_opener(ProxyHandler({})).open(f"{url}/busy") as page:
            seen = json.load(page)
    yield f"16 slots busy, over {seen['calls']:,} calls of 200 ms", f"{seen['busy']:.1%}"


def startup_and_grading() -> _Rows:
    command = [sys.executable, str(_ROOT / "bench.py"), "--help"]
    # As for a user, whose Python keeps its bytecode and doesn't compile the project each time.
    usual = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    yield "--help", _median_seconds(lambda: subprocess.check_output(command, env=usual))
    source = (_ROOT / "tests" / "blind_kestrel.py").read_text(encoding="utf-8")
    coding = load_suite(_ROOT).coding
    assert coding
    yield "Grading 60 hidden cases", _median_seconds(lambda: check(source, coding.hidden))


def _median_seconds(work: Callable[[], object]) -> str:
    samples = []
    for _ in range(7):
        start = time.perf_counter()
        work()
        samples.append(time.perf_counter() - start)
    return f"{median(samples):.2f} s"


def scale() -> _Rows:
    only = ",".join(f"q{number:02}" for number in range(1, 11))
    for episodes in (10_000, 100_000):
        with _server(1, 0) as url, TemporaryDirectory() as scratch:
            folder, seeds = run_skills(url, scratch, 1, only), episodes // 10
            log = folder / "episodes.jsonl"
            ten = log.read_bytes()
            with log.open("ab") as lines:
                for seed in range(1, seeds):
                    lines.write(ten.replace(b'"seed":0', b'"seed":%d' % seed))
            size = log.stat().st_size
            resume = (
                f"from tools.speed.harness import run_skills as run; run{url, scratch, seeds, only}"
            )
            label = f"{episodes:,} episodes ({size / 1e6:,.0f} MB)"
            yield f"Resume, {label}", _time_and_memory("-c", resume)
            if log.stat().st_size != size:
                raise RuntimeError("resume did not reuse every episode")
            yield f"Report, {label}", _time_and_memory("bench.py", "report", str(folder))


def _time_and_memory(*arguments: str) -> str:
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, *arguments], cwd=_ROOT, stdout=quiet, stderr=quiet)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise RuntimeError(f"{arguments} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{time.perf_counter() - start:.1f} s, {peak / 1e6:.0f} MB"
