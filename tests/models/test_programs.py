"""Which server a run takes."""

from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from kestrel_bench.core.errors import UsageError
from kestrel_bench.models import hardware, programs
from kestrel_bench.models.programs import Program, built_path, find_program, speed_hint

REQUIREMENTS = (Path(__file__).parents[2] / "requirements.txt").read_text(encoding="utf-8")
WHEEL = f"xllamacpp {metadata.version('xllamacpp')}"


@pytest.fixture(autouse=True)
def machine(monkeypatch, tmp_path):
    monkeypatch.setenv("KESTREL_CACHE", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(hardware, "gpus", list)
    monkeypatch.setattr(hardware, "instructions", lambda: "x86_64 avx2 avx512f")


def test_make_fasts_build_is_taken_on_its_own_cpu_alone(monkeypatch):
    assert find_program().build == WHEEL
    built_path().touch()
    assert find_program().command == (str(built_path()),)
    assert find_program().build == f"make fast's build of {WHEEL}"
    monkeypatch.setattr(hardware, "instructions", lambda: "x86_64 avx2")
    assert find_program().build == WHEEL


def test_a_server_on_path_comes_first(tmp_path):
    built_path().touch()
    (tmp_path / "llama-server").touch(0o755)
    assert find_program() == Program((str(tmp_path / "llama-server"),))


@pytest.mark.parametrize(("uses_gpu", "build"), [(True, "xllamacpp"), (False, "make fast")])
def test_a_wheel_that_uses_the_gpu_comes_before_a_build_for_the_cpu(monkeypatch, uses_gpu, build):
    built_path().touch()
    monkeypatch.setattr(hardware, "gpus", lambda: [hardware.Gpu("A", 1)])
    monkeypatch.setattr(Program, "has_gpu", lambda self: uses_gpu)
    assert find_program().build.startswith(build)


def test_without_a_wheel_the_other_engines_are_named_and_make_fast_serves(monkeypatch):
    monkeypatch.setattr(programs, "_installed_wheel", str)
    with pytest.raises(UsageError, match=r"make fast.*llama-server.*--engine embedded"):
        find_program()
    built_path().touch()
    version = find_program().build.split()[-1]
    assert f"xllamacpp>={version};" in REQUIREMENTS


def test_make_fast_is_suggested_only_where_it_would_help(monkeypatch):
    on_cpu = {"program": WHEEL, "gpu_layers": 0}
    assert "make fast" in speed_hint(on_cpu)
    for details in ({}, on_cpu | {"gpu_layers": 37}, on_cpu | {"program": "PATH"}):
        assert not speed_hint(details)
    built_path().touch()
    assert not speed_hint(on_cpu)
    monkeypatch.setattr(hardware, "instructions", lambda: "x86_64 avx avx2 fma")
    assert "a tenth less" in speed_hint(on_cpu)  # the wheel uses all of these already


@pytest.mark.parametrize(
    ("system", "wanted"),
    [
        ("Darwin Kernel Version 21.6.0: Mon Jun 24 00:56:10 PDT 2024", False),
        ("Darwin Kernel Version 20.6.0: Thu Jul  6 22:12:47 PDT 2023", False),
        ("Darwin Kernel Version 22.1.0: Sun Oct  9 20:14:30 PDT 2022", True),
        ("#21-Ubuntu SMP PREEMPT_DYNAMIC", True),
    ],
)
def test_pip_is_not_asked_for_the_wheel_on_a_macos_that_has_none(system, wanted):
    [line] = (line for line in REQUIREMENTS.splitlines() if line.startswith("xllamacpp"))
    machine = {"platform_machine": "arm64", "platform_version": system}
    assert Requirement(line).marker.evaluate(machine) == wanted
