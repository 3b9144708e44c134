"""`make fast`, with stand-ins for the compiler and CMake."""

import pytest

from kestrel_bench.core.errors import UsageError
from kestrel_bench.models import hardware
from kestrel_bench.models.programs import built_path, find_program
from tools import fast

CMAKE = '[ "$1" = -S ] || { /bin/mkdir -p "$2/bin" && echo built > "$2/bin/llama-server"; }'


@pytest.fixture
def install(monkeypatch, tmp_path):
    def install(**programs):
        for name, text in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n", encoding="utf-8")
            (tmp_path / name).chmod(0o755)

    monkeypatch.setenv("KESTREL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CXX", "cxx")
    monkeypatch.setattr(hardware, "gpus", list)
    monkeypatch.setattr(fast, "fetch_source", lambda work: work)
    return install


def test_the_build_lands_in_the_cache_once_and_runs_take_it(install, capsys):
    install(cxx="", make="", cmake=CMAKE)
    fast.build()
    assert find_program().command == (str(built_path()),)
    assert not list(built_path().parent.glob("*.build"))
    install(cmake="exit 1")
    fast.build()
    assert "already built" in capsys.readouterr().out


def test_a_failed_build_leaves_runs_on_the_wheel(install):
    install(cxx="", make="", cmake="exit 1")
    with pytest.raises(UsageError, match="build failed"):
        fast.build()
    assert find_program().is_wheel


@pytest.mark.parametrize(("present", "missing"), [("cxx", "cmake"), ("cmake", "cxx")])
def test_without_a_compiler_it_says_what_to_install(install, present, missing):
    install(make="", **{present: ""})
    with pytest.raises(UsageError, match=f"needs {missing}\\. .*apt install"):
        fast.build()
