"""`make` takes the GPU build that fits, or says why not. pip and the drivers are imitated."""

from types import SimpleNamespace

import pytest

from kestrel_bench.models import hardware
from tools import gpu


@pytest.fixture
def machine(monkeypatch, tmp_path):
    state = SimpleNamespace(gpus=["RTX"], cuda="12.8", online=True, works=True, installs=[])

    def run(command, **_):
        if command == ["nvidia-smi"]:
            return SimpleNamespace(stdout=f"Driver Version: 570.1  CUDA Version: {state.cuda} |")
        state.installs.append(" ".join(command))
        return SimpleNamespace(returncode=not state.online)

    program = SimpleNamespace(build="xllamacpp", has_gpu=lambda: state.installs and state.works)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    monkeypatch.setattr(gpu, "subprocess", SimpleNamespace(run=run))
    monkeypatch.setattr(gpu, "find_program", lambda: program)
    monkeypatch.setattr(gpu, "wheel_program", lambda: program)
    monkeypatch.setattr(hardware, "gpus", lambda: [hardware.Gpu(name, 1) for name in state.gpus])
    return state


@pytest.mark.parametrize(
    ("name", "version", "build"),
    [
        ("RTX", "12.8", "cu128"),
        ("RTX", "13.0", "cu128"),
        ("RTX", "12.2", "vulkan"),
        ("AMD", "7.1.0", "rocm-7.2.4"),
        ("AMD", "6.4.1", "rocm-6.4.1"),
        ("AMD", None, "vulkan"),
    ],
)
def test_the_build_follows_the_driver(machine, tmp_path, capsys, name, version, build):
    machine.gpus, machine.cuda = [name], version
    if version:
        (tmp_path / ".info").mkdir()
        (tmp_path / ".info" / "version").write_text(version)
    gpu.install()
    (command,) = machine.installs
    assert command.endswith(f"/whl/{build} xllamacpp")
    assert "Warning" not in capsys.readouterr().out


@pytest.mark.parametrize("gpus", [[], ["Apple silicon"]])
def test_without_such_a_gpu_nothing_is_installed(machine, gpus):
    machine.gpus = gpus
    gpu.install()
    assert not machine.installs


@pytest.mark.parametrize(("fault", "fix"), [("online", "network"), ("works", "update the driver")])
def test_a_failure_names_the_fix_and_leaves_the_cpu_wheel(machine, capsys, fault, fix):
    setattr(machine, fault, False)
    gpu.install()
    said = capsys.readouterr().out
    assert fix in said and "make gpu" in said
    assert fault == "online" or "xllamacpp==" in machine.installs[-1]
