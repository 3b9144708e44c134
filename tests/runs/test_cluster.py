"""Calls on a real Dask cluster on loopback."""

import json
import os
import signal
import subprocess
import sys
import threading

import pytest
from fake_server import RESET, serve
from scripted import as_published, play

import bench
from kestrel_bench import main

pytestmark = pytest.mark.more
distributed = pytest.importorskip("distributed")

FLAGS = ("--only", "q01,q05,q09,q11,q13,kestrel")


def scores(records):
    return {(record["pattern"], record["task"]): record["score"] for record in records}


def test_with_a_worker_killed_midway_every_episode_is_logged_once_with_the_same_score(tmp_path):
    on_loopback = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **on_loopback) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        victim = next(iter(client.run(os.getpid).values()))
        lock, calls = threading.Lock(), 0

        def respond(body):
            nonlocal calls
            with lock:
                calls += 1
                if calls == 30:
                    os.kill(victim, signal.SIGKILL)
            return as_published(body)

        address = ("--cluster", cluster.scheduler_address)
        spread = play(tmp_path / "cluster", *FLAGS, *address, respond=respond)
    alone = play(tmp_path / "alone", *FLAGS, respond=as_published)
    lines = [
        json.loads(line) for line in (spread.folder / "episodes.jsonl").read_bytes().splitlines()
    ]
    assert (spread.code, len(lines)) == (0, 30) and calls > 30
    assert scores(lines) == scores(r.line for r in alone.records) and 0 in scores(lines).values()
    assert spread.folder.name == alone.folder.name


@pytest.mark.parametrize("dies_on", ["an episode", "the preflight"])
def test_losing_every_worker_is_an_error_that_names_the_fix(tmp_path, capsys, monkeypatch, dies_on):
    monkeypatch.setattr("kestrel_bench.runs.cluster._RESTART_SECONDS", 0)
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
        with (
            subprocess.Popen([*command, "--no-dashboard", "--host", "127.0.0.1"]) as worker,
            serve(lambda body: worker.kill() or RESET) as server,
        ):
            try:
                cluster.wait_for_workers(1, timeout=120)
                flags = ["--cluster", address, "--base-url", server.url, "--results", str(tmp_path)]
                flags += ["--no-preflight"] * (dies_on == "an episode")
                code = main(bench.EXPERIMENT, [*flags, "--only", "q01", "--pattern", "single"])
            finally:
                worker.kill()
    assert code == (1 if dies_on == "an episode" else 2)
    assert "--memory-limit 0" in capsys.readouterr().err
