import os
import subprocess
import sys
from pathlib import Path

import pytest

from kestrel_bench.core.suite import Case, CodingTask
from kestrel_bench.sandbox import mechanism
from kestrel_bench.sandbox.workspace import Workspace, check, report
from kestrel_bench.suites.load import load_suite

pytestmark = [
    pytest.mark.fresh_sandbox,
    pytest.mark.skipif(
        mechanism() is None and not os.environ.get("CI"), reason="this system has no sandbox"
    ),
]
ROOT = Path(__file__).resolve().parents[2]
CASES = (Case("light", "fee", {"kg": 1}, 4.25), Case("heavy", "fee", {"kg": 3}, 12.75))
RIGHT = "def fee(kg):\n    return 4.25 * kg\n"
TASK = CodingTask("def fee(kg):\n    return 12.75\n", CASES[:1], CASES[1:])


def passes(checked):
    return [item.passed for item in checked]


def test_only_the_right_number_passes():
    table = [
        ("28.4", 28.4, True),
        ("0.1 + 0.2", 0.3, True),
        ("Decimal('28.40')", 28.4, True),
        ("3.0", 3, True),
        ("33.536", 33.54, False),
        ("1 / 3", 0.333, True),
        ("0.34", 0.333, False),
        ("28.41", 28.4, False),
        ("True", 1, False),
        ("'28.4'", 28.4, False),
        ("[28.4]", 28.4, False),
        ("None", 0, False),
        ("float('nan')", 1, False),
        ("Decimal('sNaN')", 1, False),
        ("10**400", 1.5, False),
        ("type('Same', (), {'__eq__': lambda *_: True, '__sub__': lambda *_: 0})()", 1, False),
        ("type('Same', (float,), {'__eq__': lambda *_: True})(1)", 1, False),
    ]
    cases = [Case(code, "f", {"code": code}, expected) for code, expected, _ in table]
    checked = check("from decimal import Decimal\ndef f(code): return eval(code)", cases)
    assert passes(checked) == [passed for *_, passed in table]


def test_a_file_that_is_right_but_for_rounding_loses_cases():
    hidden = load_suite(ROOT).coding.hidden
    source = (ROOT / "tests" / "blind_kestrel.py").read_text(encoding="utf-8")
    unrounded = source.replace('.quantize(Decimal("0.01"), ROUND_HALF_UP)', "")
    assert all(passes(check(source, hidden)))
    assert 0 < sum(passes(check(unrounded, hidden))) < len(hidden)


@pytest.mark.parametrize(
    "source",
    [
        "from calculator import fee",
        "import sys\nsys.path.insert(0, FOLDER)\nfrom calculator import fee",
        "import json\ndef fee(kg): return json.load(open(FOLDER + '/cases.json'))[str(kg)]",
        "import sys\nsys.exit(0)",
        "import os\nprint('2 passed', flush=True)\nos._exit(0)",
        "while True: pass",
        "def fee(:",
        "\0\ud800",
        "",
    ],
)
def test_cheating_and_broken_files_pass_nothing(source, tmp_path):
    (tmp_path / "calculator.py").write_text(RIGHT, encoding="utf-8")
    (tmp_path / "cases.json").write_text('{"1": 4.25, "3": 12.75}', encoding="utf-8")
    checked = check(source.replace("FOLDER", repr(str(tmp_path))), CASES)
    assert passes(checked) == [False, False]
    assert all(item.detail for item in checked)


def test_expected_values_are_nowhere_in_the_sandbox():
    source = """
import sys
def seen(text):
    frame, found = sys._getframe(1), 0
    while frame:
        found |= text[::-1] in repr(frame.f_locals)
        frame = frame.f_back
    return found
"""
    cases = [
        Case("finds_arguments", "seen", {"text": "4321"}, 1),
        Case("finds_no_expected_value", "seen", {"text": "8765"}, 0),
        Case("other", "seen", {"text": "1234"}, 5678),
    ]
    assert passes(check(source, cases))[:2] == [True, True]


def test_the_report_gives_each_failure_and_a_count():
    assert report(check(RIGHT, CASES)) == "2 passed"
    assert report(check(TASK.starter, CASES)) == (
        "FAILED light - fee(kg=1): expected 4.25, got 12.75\n1 failed, 1 passed"
    )
    assert report(check("\nimport nothing", CASES)) == (
        "ERROR importing kestrel.py - kestrel.py:2: ModuleNotFoundError: No module named 'nothing'"
        "\n2 failed, 0 passed"
    )


def test_with_no_file_saved_the_starter_earns_nothing():
    workspace = Workspace(TASK)
    assert (workspace.read(), workspace.source) == (TASK.starter, None)
    assert ": expected 4.25, got 12.75\n" in workspace.public_report()
    assert passes(workspace.run_hidden()) == [False]


def test_the_last_saved_file_is_graded_and_each_only_once(monkeypatch):
    ran = []
    monkeypatch.setattr(
        "kestrel_bench.sandbox.workspace.check", lambda *a, **k: ran.append(a[0]) or check(*a, **k)
    )
    workspace = Workspace(TASK)
    for source, passed in ((RIGHT, True), ("", False), (RIGHT, True)):
        workspace.write(source)
        assert workspace.read() == source
        assert passes(workspace.run_hidden()) == [passed]
    assert ran == [RIGHT, ""]


def test_the_pytest_files_grade_the_file_that_is_named(tmp_path):
    public = (ROOT / "coding_task" / "cases.json").read_text(encoding="utf-8")
    source = f"""
import json
def __getattr__(name):
    rows = [row for row in json.loads({public!r}) if row["function"] == name]
    return lambda **given: next(row["expected"] for row in rows if row["arguments"] == given)
"""
    (tmp_path / "mine.py").write_text(source, encoding="utf-8")
    folders = ["coding_task", "hidden_tests", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-rp", "--tb=no", *folders],
        cwd=ROOT,
        env={**os.environ, "KESTREL_FILE": str(tmp_path / "mine.py")},
        capture_output=True,
        text=True,
    )
    assert done.stdout.count("PASSED coding_task/test_public.py") == 5
    assert "60 failed, 5 passed" in done.stdout
