"""The wheel holds all that a run needs, and its command works outside the checkout."""

import os
import subprocess
import sys

import pytest
from builtin_suite import ROOT
from fake_server import serve
from scripted import faithful

from kestrel_bench.core.log import Log, runs_in


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    target = tmp_path_factory.mktemp("site")
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--target", target]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, ROOT], check=True)
    return target


def kestrel_bench(installed, *arguments, cwd):
    command = [sys.executable, installed / "bin" / "kestrel-bench", *arguments]
    environment = {**os.environ, "PYTHONPATH": str(installed)}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def test_the_wheel_installs_one_import_name(installed):
    names = {path.name for path in installed.iterdir() if path.suffix != ".dist-info"}
    assert names == {"bin", "kestrel_bench"}


def test_the_command_runs_both_rounds_and_a_users_script(installed, tmp_path):
    with serve(faithful) as server:
        flags = ["--base-url", server.url, "--no-preflight", "--only", "q05,kestrel", "--pattern"]
        for arguments in (
            [*flags, "skills"],
            [ROOT / "examples" / "second_look.py", *flags, "second_look"],
        ):
            done = kestrel_bench(installed, *arguments, cwd=tmp_path)
            assert done.returncode == 0, done.stderr
    assert [record["score"] for record in Log(*runs_in(tmp_path / "results"))] == [1] * 4


@pytest.mark.parametrize(
    "study", ["chain", "contract", "doc_size", "ledger", "remedies", "telephone"]
)
def test_the_command_starts_each_study(installed, tmp_path, study):
    done = kestrel_bench(installed, study, "--pattern", "nothing", cwd=tmp_path)
    assert done.returncode == 2 and "has no pattern" in done.stderr, done.stderr
    assert "single, skills" not in done.stderr or study == "doc_size"


def test_the_command_writes_a_shop(installed, tmp_path):
    done = kestrel_bench(installed, "shop", "out", "--seed", "1", "--questions", "4", cwd=tmp_path)
    assert done.returncode == 0 and (tmp_path / "out" / "questions.jsonl").exists(), done.stderr
