"""The wheel holds all that a run needs, and its command works outside the checkout."""

import ast
import os
import shutil
import subprocess
import sys
from importlib import import_module

import pytest
from builtin_suite import ROOT, read
from fake_server import serve
from scripted import faithful

from kestrel_bench import __all__ as public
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
    assert [record.score for record in Log(*runs_in(tmp_path / "results"))] == [1] * 4


@pytest.mark.parametrize(
    "study", ["chain", "contract", "decide", "doc_size", "ledger", "remedies", "telephone"]
)
def test_the_command_starts_each_study(installed, tmp_path, study):
    done = kestrel_bench(installed, study, "--pattern", "nothing", cwd=tmp_path)
    assert done.returncode == 2 and "has no pattern" in done.stderr, done.stderr
    assert all(
        name in done.stderr for name in import_module(f"studies.{study}").EXPERIMENT.patterns
    )


def test_the_command_runs_the_first_comparison_and_decide_on_shipped_suites(installed, tmp_path):
    with serve(faithful) as server:
        flags = [
            "--base-url",
            server.url,
            "--no-preflight",
            "--quick",
            "--pattern",
            "single,skills",
        ]
        for arguments in (["--suite", "auto", "--budget", "15m"], ["decide", "--suite", "easy"]):
            done = kestrel_bench(installed, *arguments, *flags, cwd=tmp_path)
            assert done.returncode == 0, done.stderr
    assert len(runs_in(tmp_path / "results")) == 2


def test_the_command_writes_a_shop(installed, tmp_path):
    done = kestrel_bench(installed, "shop", "out", "--seed", "1", "--questions", "4", cwd=tmp_path)
    assert done.returncode == 0 and (tmp_path / "out" / "questions.jsonl").exists(), done.stderr


def test_bench_uses_public_names_only():
    nodes = list(ast.walk(ast.parse(read("bench.py"))))
    names = {a.name for node in nodes if isinstance(node, ast.Import) for a in node.names}
    froms = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    (ours,) = [node for node in froms if node.module.split(".")[0] not in sys.stdlib_module_names]
    assert names - sys.stdlib_module_names == {"calculator", "shops", "decide"}
    assert ours.module == "kestrel_bench"
    assert {alias.name for alias in ours.names} <= set(public)


def copied_bench(folder, site, *arguments, launcher=()):
    """Run an edited bench.py that stands alone in `folder`."""
    (folder / "bench.py").write_text(
        read("bench.py").replace("never guess", "NEVER guess"), "utf-8"
    )
    command = [sys.executable, *launcher, "bench.py", *arguments]
    environment = {**os.environ, "PYTHONPATH": str(site)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("how", ["wheel", "command", "editable"])
def test_an_edited_copy_of_bench_runs_the_built_in_suite(installed, tmp_path, how):
    site = ROOT if how == "editable" else installed
    launcher = [installed / "bin" / "kestrel-bench"] if how == "command" else []
    with serve(faithful) as server:
        flags = ["--base-url", server.url, "--no-preflight", "--only", "q05", "--pattern", "single"]
        copied_bench(tmp_path, site, *flags, launcher=launcher)
    assert "NEVER guess" in server.requests[0]["messages"][0]["content"]
    assert [record.score for record in Log(*runs_in(tmp_path / "results"))] == [1]
    copied_bench(tmp_path, site, "shop", "out", "--questions", "4", launcher=launcher)
    assert (tmp_path / "out" / "questions.jsonl").exists()


@pytest.mark.parametrize("beside", [False, True])
def test_the_files_beside_bench_win_over_the_installed_ones(installed, tmp_path, beside):
    if beside:
        shutil.copytree(ROOT / "examples" / "bike_hire", tmp_path, dirs_exist_ok=True)
        shutil.copy(ROOT / "calculator.py", tmp_path)
    where = "import bench; print(bench.EXPERIMENT.suite); print(bench.calculator.__file__)"
    folder = (tmp_path if beside else installed / "kestrel_bench" / "checkout").resolve()
    found = copied_bench(tmp_path, installed, launcher=["-S", "-c", where]).splitlines()
    assert found == [str(folder), str(folder / "calculator.py")]
