"""Episodes written out reply by reply, and played through the real patterns with no server."""

import json
from argparse import Namespace
from dataclasses import replace
from functools import cache
from pathlib import Path

from fake_server import completion
from scripted import View

import bench
import shops
from kestrel_bench.core.client import Exchange
from kestrel_bench.runs.play import Planned, RunConfig
from kestrel_bench.suites.load import load_suite

ROOT = Path(__file__).parent.parent
_MAIN = ("agent", "supervisor", "front_desk", "combiner")


@cache
def suite_named(name):
    if name in shops.LEVELS:
        return shops.generate(7, 20, name)
    if name in ("marina", "harbour"):
        return load_suite(ROOT / "tests" / "grading" / name)
    return load_suite(ROOT / "examples" / name if name else ROOT)


def read(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines() if line.strip()]


def played(pattern, task, replies, suite=""):
    """`replies` has, for each agent, what it says in turn; the last is repeated.

    A reply is a text, a list of tool calls, or an object with `text`, `calls` or `cut_off`.
    """
    suite = suite_named(suite) if isinstance(suite, str) else suite
    left = {agent: list(said) for agent, said in replies.items()}

    def send(body):
        role = View(body).role
        said = left["main" if role in _MAIN else role]
        reply = said.pop(0) if len(said) > 1 else said[0]
        if not isinstance(reply, dict):
            reply = {"text": reply} if isinstance(reply, str) else {"calls": reply}
        finish = "length" if reply.get("cut_off") else None
        text, calls = reply.get("text", ""), reply.get("calls", ())
        return Exchange(completion(body, text, calls, finish, usage=None))

    experiment = bench.EXPERIMENT
    if callable(pattern):
        experiment, pattern = replace(experiment, patterns={"own": pattern}), "own"
    found = next(t for t in bench.tasks(Namespace(suite=suite, quick=False)) if t.id == task)
    return RunConfig(experiment, {"main": None}).play(Planned(pattern, found, 0, {}), send).record


def record_of(case):
    return played(case["pattern"], case["task"], case["replies"], case.get("suite", ""))
