"""The hidden cases, run in the sandbox on the file named by KESTREL_FILE, or the starter."""

import json
import os
from pathlib import Path

import pytest

from kestrel_bench.core.suite import Case
from kestrel_bench.sandbox.workspace import check, report

HERE = Path(__file__).resolve().parent
FILE = Path(os.environ.get("KESTREL_FILE") or HERE.parent / "coding_task" / "kestrel.py")
CASES = [Case(**row) for row in json.loads((HERE / "cases.json").read_text(encoding="utf-8"))]


@pytest.fixture(scope="module")
def checked():
    return {item.case.name: item for item in check(FILE.read_text(encoding="utf-8"), CASES)}


@pytest.mark.parametrize("name", [case.name for case in CASES])
def test_case(name, checked):
    if not checked[name].passed:
        pytest.fail(report([checked[name]]).splitlines()[0], pytrace=False)
