"""Every attempt here is bounded, and aimed at a file, process or socket that the test made."""

import os
import select
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kestrel_bench import sandbox as _sandbox
from kestrel_bench.core.errors import UsageError
from kestrel_bench.sandbox import Call, Result, SandboxError, mechanism, run_calls

pytestmark = [
    pytest.mark.fresh_sandbox,
    pytest.mark.skipif(
        mechanism() is None and not os.environ.get("CI"), reason="this system has no sandbox"
    ),
]
WORKING = [name for name in _sandbox._CANDIDATES.get(sys.platform, ()) if _sandbox._confines(name)]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="a promise of Linux alone")


@pytest.fixture(params=WORKING)
def each_mechanism(request, monkeypatch):
    monkeypatch.setattr(_sandbox, "mechanism", lambda: request.param)


def run(*bodies, **arguments):
    """Each body as a function of one module, called once, in order."""
    source = "import os, sys\n" + "".join(
        f"def f{n}({', '.join(arguments)}):\n{textwrap.indent(body, '    ')}\n"
        for n, body in enumerate(bodies)
    )
    return run_calls({"m.py": source}, [Call("m", f"f{n}", arguments) for n in range(len(bodies))])


def refused(results):
    causes = ("PermissionError", "FileNotFoundError", "Read-only", "BlockingIOError")
    return [any(cause in (result.error or "") for cause in causes) for result in results]


@linux_only
def test_where_the_system_allows_it_code_cannot_even_see_a_file_outside():
    [seen] = run("return os.path.exists(path)", path=__file__)
    assert seen.value == ("namespaces+seccomp" not in WORKING)


def test_this_system_has_a_sandbox():
    assert mechanism() == WORKING[0]


def test_the_standard_library_works(each_mechanism):
    modules = "math, re, dataclasses, datetime, typing, bisect, statistics, hashlib, logging"
    results = run(
        f"import {modules}\nreturn str(datetime.datetime.strptime('20240229', '%Y%m%d').date())",
        "from decimal import Decimal\nreturn Decimal('28.40')",
        "import time\ntime.sleep(0.001)\nprint('caf\\xe9')\nreturn {'a': (1, None, True)}",
    )
    assert results == [Result(v, None, True) for v in ("2024-02-29", 28.4, {"a": [1, None, True]})]


def test_a_repository_of_modules_in_folders_runs(each_mechanism):
    files = {
        "shop/__init__.py": "",
        "shop/rates/zones.py": "BASE = 4",
        "shop/fee.py": "from .rates.zones import BASE\ndef fee(kg): return BASE + 8 // kg",
    }
    results = run_calls(files, [Call("shop.fee", "fee", {"kg": kg}) for kg in (2, 0)])
    assert results[0].value == 8
    assert results[1].error.startswith("shop/fee.py:2: ZeroDivisionError")


@pytest.mark.parametrize("name", ["../m.py", "/m.py", "a/../../m.py", ""])
def test_a_file_cannot_be_placed_outside(name):
    with pytest.raises(ValueError, match="inside"):
        run_calls({name: ""}, [])


def test_files_outside_cannot_be_read_or_changed(each_mechanism, tmp_path):
    secret = tmp_path / "secret.txt"
    secret.write_text("28.40", encoding="utf-8")
    before = secret.stat()
    results = run(
        "return open(path).read()",
        "return os.listdir(os.path.dirname(path))",
        "open(path, 'a').write('x')",
        "open(path + '.new', 'w')",
        "os.open(path, os.O_RDONLY | os.O_TRUNC)",
        "os.truncate(path, 0)",
        "os.chmod(path, 0)",
        "os.utime(path, (0, 0))",
        "os.remove(path)",
        "os.rename(path, 'mine')",
        "os.link(path, 'mine')",
        "os.symlink(path, 'mine'); return open('mine').read()",
        "open('../beside', 'w')",
        path=str(secret),
    )
    assert all(refused(results)), results
    assert secret.stat() == before
    assert list(tmp_path.iterdir()) == [secret]


def test_installed_packages_are_out_of_reach(each_mechanism):
    base = Path(sysconfig.get_path("stdlib"), "site-packages")
    for path in [Path(pytest.__file__), *list(base.glob("*/__init__.py"))[:1]]:
        read, imported = run("return open(path).read(1)", "import pytest", path=str(path))
        assert refused([read]) == [True]
        assert "ModuleNotFoundError" in imported.error


def test_no_connection_reaches_a_listener(each_mechanism):
    with (
        tempfile.TemporaryDirectory() as folder,  # short, as a socket's path must be
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(f"{folder}/s", family=socket.AF_UNIX) as unix,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        results = run(
            "import socket; socket.socket().connect(('127.0.0.1', tcp))",
            "import socket; socket.socket(socket.AF_UNIX).connect(unix)",
            "import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', udp))",
            tcp=tcp.getsockname()[1],
            udp=udp.getsockname()[1],
            unix=unix.getsockname(),
        )
        assert all(refused(results)), results
        assert select.select([tcp, unix, udp], [], [], 0)[0] == []


@linux_only
def test_no_process_is_started_signalled_or_limited(each_mechanism):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        results = run(
            "os.fork() or os._exit(0)",
            "import subprocess; subprocess.run([sys.executable, '-c', ''])",
            "os.execv(sys.executable, ['python', '-c', ''])",
            f"os.kill(pid, {int(signal.SIGKILL)})",
            "import fcntl; fcntl.fcntl(3, fcntl.F_SETOWN, pid)",
            "import resource; resource.prlimit(pid, resource.RLIMIT_CPU, (0, 0))",
            "import resource; resource.prlimit(0, resource.RLIMIT_CPU, (99, 99))",
            "return open(f'/proc/{pid}/cmdline').read()",
            pid=other.pid,
        )
        assert all(refused(results)), results
        assert other.poll() is None


def test_the_environment_is_empty(monkeypatch):
    monkeypatch.setenv("KESTREL_TEST_SECRET", "x")
    monkeypatch.setenv("LD_LIBRARY_PATH", os.environ.get("LD_LIBRARY_PATH", "/nowhere"))
    assert run("return dict(os.environ)")[0].value == {}


def test_a_case_leaves_nothing_for_the_next(each_mechanism):
    body = "seen = [hasattr(os, 'mark'), os.listdir()]\nos.mark = open('left', 'w')\nreturn seen"
    results = run(body, "open('m.py', 'w').write('broken(')", body)
    assert [result.value for result in results] == [[False, ["m.py"]], None, [False, ["m.py"]]]


def test_a_hang_crash_or_glut_costs_only_its_own_case():
    expected = {
        "while True: pass": "timed out",
        "return len([b'x' * 10**7 for _ in range(100)])": "MemoryError",
        "os._exit(0)": "the process ended without a result",
        "os.abort()": "the process ended without a result",
        "sys.exit(0)": "SystemExit: 0",
        "input()": "EOFError",
        "return 'x' * 10**6": "the result is too large",
        "return 10**5000": "the result is too large",
        "a = []; a.append(a); return a": "nested too deeply",
        "open('big', 'wb').write(bytes(5 * 10**6))": "File too large",
        "for n in range(500): open(str(n), 'w').close()": "wrote too many files",
    }
    *failed, last = run(*expected, "print('x' * 10**7)\nreturn 1")
    for result, cause in zip(failed, expected.values(), strict=True):
        assert result.loaded
        assert cause in result.error
    assert last == Result(1, None, True)


def edited_worker(monkeypatch, tmp_path, name, old, new):
    for path in _sandbox._WORKER.parent.glob("*.py"):
        text = path.read_text(encoding="utf-8")
        assert path.name != name or old in text
        (tmp_path / path.name).write_text(text.replace(old, new), encoding="utf-8")
    monkeypatch.setattr(_sandbox, "_WORKER", tmp_path / "worker.py")


@pytest.fixture
def little_patience(monkeypatch, tmp_path):
    seconds = 0.1 if sys.platform == "linux" else 0.5
    old, new = "SLEEP_SECONDS = 10", f"SLEEP_SECONDS = {seconds}"
    edited_worker(monkeypatch, tmp_path, "worker.py", old, new)


def test_sleeping_or_blocking_ends_with_the_same_words_as_looping(each_mechanism, little_patience):
    results = run(
        "import time; time.sleep(30)",
        "import time\nfor _ in range(3000): time.sleep(0.01)",
        "import _thread; lock = _thread.allocate_lock(); lock.acquire(); lock.acquire(timeout=30)",
    )
    assert results == [Result(None, "timed out", True)] * 3


@linux_only
def test_working_or_waiting_for_a_cpu_is_not_sleeping(each_mechanism, little_patience):
    def on_one_core(n):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # this thread and its children
        return run("import time\nwhile time.process_time() < 0.15: pass\nreturn n", n=n)[0]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(on_one_core, range(3))) == [Result(n, None, True) for n in range(3)]


@linux_only
def test_a_slow_start_does_not_fail_the_probe(little_patience, monkeypatch, tmp_path):
    slow = "    while time.process_time() < 0.12: pass\n    random.seed(0)"
    edited_worker(monkeypatch, tmp_path, "worker.py", "    random.seed(0)", slow)
    assert _sandbox._confines(WORKING[0])


def test_a_case_inherits_none_of_the_workers_handles(each_mechanism):
    body = "for fd in range(64):\n try: os.fstat(fd); found.append(fd)\n except OSError: pass"
    assert run(f"found = []\n{body}\nreturn found")[0].value == [0, 1, 2, 3]


def test_a_module_that_fails_at_import_is_tried_once():
    files = {"bad.py": "import time\nraise ValueError(time.time_ns())", "good.py": "f = int"}
    *bad, good = run_calls(files, [Call("bad", "f", {})] * 60 + [Call("good", "f", {})])
    assert len(set(bad)) == 1
    assert not bad[0].loaded
    assert good == Result(0, None, True)


@pytest.mark.parametrize(
    "forged", [b"[1, null, true]\n" * 9, b"[NaN, null]", b"[1e999, null]", b"[" * 9999, b"[1, 2]"]
)
def test_forged_output_spoils_only_its_own_case(forged):
    body = (
        f"for fd in range(32):\n try: os.write(fd, {forged!r})\n except OSError: pass\nos._exit(0)"
    )
    first, second = run(body, "return 7")
    assert first == Result(None, "the process ended without a result", True)
    assert second.value == 7


def test_errors_are_the_same_short_text_on_every_run():
    bodies = (
        "raise ValueError(object(), __file__, os.getcwd())",
        "from math import nothing",
        "from decimal import nothing",
        "import random; raise ValueError(set('abcdefgh'), random.random())",
        "raise ValueError('\\x1b[2J\\ud800\\n' * 9999)",
        "def down(): down()\ndown()",
    )
    first = run(*bodies)
    assert first == run(*bodies)
    assert first[0].error == "m.py:3: ValueError: (<object object at 0x...>, 'm.py', '.')"
    for result in first:
        assert result.error.isprintable() and len(result.error) <= 300
        assert "/" not in result.error


def test_a_temporary_path_comes_back_under_a_fixed_name(each_mechanism, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    up = "from pathlib import Path\nup = Path(__file__).resolve().parents\n"
    results = run(
        up + "raise ValueError(up[1] / 'docs' / 'fees.md')",
        up + "raise ValueError(up[1], up[1].name, up[1].name.upper(), up[2] / 'fees.md')",
        "return __file__",
        up + "return {__file__: [str(up[0]), str(up[1])]}",
    )
    assert [(result.error or "").partition("ValueError: ")[2] for result in results[:2]] == [
        "../docs/fees.md",
        "(PosixPath('..'), 'sandbox', 'SANDBOX', PosixPath('/tmp/fees.md'))",
    ]
    assert [result.value for result in results[2:]] == ["m.py", {"m.py": [".", ".."]}]


def test_threads_get_their_own_results():
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda n: run("return n", n=n)[0].value, range(4)))
    assert values == [0, 1, 2, 3]


@linux_only
def test_a_failure_to_confine_raises_and_is_no_result(monkeypatch, tmp_path):
    edited_worker(monkeypatch, tmp_path, "linux.py", "_MACHINES[os.uname().machine]", "1 / 0")
    with pytest.raises(SandboxError, match="could not be confined"):
        run("return 1")
    assert mechanism.__wrapped__() is None


def test_the_probe_rejects_a_mechanism_that_confines_nothing():
    assert not _sandbox._confines("none")


def test_without_a_mechanism_only_the_flag_runs_code(monkeypatch):
    monkeypatch.setattr(_sandbox, "mechanism", lambda: None)
    files, calls = {"m.py": "f = int"}, [Call("m", "f", {})]
    with pytest.raises(UsageError, match="--unsafe-no-sandbox"):
        run_calls(files, calls)
    assert run_calls(files, calls, unsafe=True) == [Result(0, None, True)]


def test_the_flag_does_not_turn_off_a_sandbox_that_exists(tmp_path):
    files = {"m.py": "def f(path): open(path, 'w')"}
    calls = [Call("m", "f", {"path": str(tmp_path / "new")})]
    assert refused(run_calls(files, calls, unsafe=True)) == [True]
