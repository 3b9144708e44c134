"""A suite's instructions and the user's --tools, in every pattern."""

import json
import shutil
from dataclasses import replace
from unittest.mock import patch

import pytest
from fake_server import Raw
from scripted import View, faithful, play

import bench
import decide
from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.tools import Toolbox

ALONE = replace(decide.EXPERIMENT, steer=None, report=None)
TOOLS = '''
import sqlite3
from datetime import date
from functools import cache
from os.path import join
from pathlib import Path
from typing import Literal

_DB = sqlite3.connect(":memory:")

def ticket(order: int, urgent: bool = False) -> dict:
    """Open a ticket."""
    with Path(__file__).with_name("calls").open("a") as calls:
        calls.write("x")
        return {"number": calls.tell(), "twice": _DB.execute("SELECT 2 * ?", [order]).fetchone()[0]}

@cache
def weekday(day: date, name: Literal["long", "short"] = "long"):
    return day.strftime("%A" if name == "long" else "%a")

async def stop(why: str):
    raise SystemExit(why)

def _hidden(): ...
class Helper: ...
'''


@pytest.fixture(autouse=True)
def no_reports():
    with patch("kestrel_bench.runs.runner.publish"):
        yield


@pytest.fixture
def file(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    return tmp_path / "tools.py"


def test_public_functions_become_tools_with_their_types(file):
    ticket, weekday, stop = Toolbox(file).tools
    assert (ticket.name, ticket.description, stop.name) == ("ticket", "Open a ticket.", "stop")
    assert ticket.schema["required"] == ["order"]
    assert ticket.schema["properties"]["order"] == {"type": "integer"}
    assert weekday.schema["properties"]["name"]["enum"] == ["long", "short"]


@pytest.mark.parametrize(
    ("name", "arguments", "result"),
    [
        ("ticket", {"order": "21"}, '{"number":1,"twice":42}'),
        ("weekday", {"day": "2024-01-01", "name": "short"}, "Mon"),
        ("ticket", {}, "Error: order: Missing required argument"),
        ("ticket", {"order": 1, "to": 2}, "Error: to: Unexpected keyword argument"),
        ("ticket", {"order": 10**30}, "Error: OverflowError: Python int too large"),
        ("stop", {"why": 7}, "Error: SystemExit: 7"),
    ],
)
def test_whatever_happens_in_a_tool_is_a_result(file, name, arguments, result):
    assert Toolbox(file).run(name, arguments).startswith(result)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def f(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("from os.path import join", "no public function"),
        ("def f(*parts: str): ...", "named parameters"),
        ("class Db: ...\ndef f(db: Db): ...", "plain types"),
    ],
)
def test_a_bad_file_gets_a_clear_error(file, source, said):
    file.write_text(source)
    with pytest.raises(UsageError, match=said):
        Toolbox(file)


def opens_a_ticket(body):
    view = View(body)
    if "ticket" in view.tools and "ticket" not in dict(view.called):
        return view.say(calls=[("ticket", {"order": 4})])
    return faithful(body)


def test_every_agent_gets_the_instructions_and_the_answering_one_the_tools(file, tmp_path):
    shutil.copytree(bench.SUITE / "docs/policies", tmp_path / "docs")
    question = (bench.SUITE / "questions.jsonl").read_text().splitlines()[0]
    kept = {name: json.loads(question)[name] for name in ("id", "answer")}
    words = "What does shipping cost?"
    (tmp_path / "questions.jsonl").write_text(json.dumps({**kept, "question": words}))
    (tmp_path / "suite.yaml").write_text('instructions: "Never say {menu}."')
    flags = "--suite", tmp_path, "--tools", file, "--pattern=all,vote"
    with patch("reader.needed_docs", return_value=["shipping"]), patch("reader.solve"):
        out = play(tmp_path / "results", *flags, respond=opens_a_ticket, experiment=ALONE)
    assert {record.pattern for record in out.records if record.tool_results} == {*ALONE.patterns}
    for record in out.records:
        for call in record.calls:
            view = View(call.request)
            only_reports = call.agent in ("router", "shipping") and record.pattern != "handoffs"
            assert "Never say {menu}." in view.system and ("ticket" in view.tools) != only_reports


def test_no_tool_is_called_again_whichever_way_an_episode_is_played_again(file, tmp_path):
    def run(*flags, respond=opens_a_ticket, **more):
        flags = "--tools", file, "--pattern=single", "--only=q01,q02", *flags
        return play(tmp_path / "results", *flags, respond=respond, **more)

    def down_after_the_tool(body):
        return Raw(400, "down") if View(body).called else opens_a_ticket(body)

    calls = tmp_path / "calls"
    assert run("--estimate").code == 0 and not calls.exists()
    assert run("--jobs=2", respond=down_after_the_tool).code == 1 and calls.read_text() == "xx"
    (run().folder / "episodes.jsonl").unlink()  # as if killed before either was logged
    whole = run()
    assert [len(record.tool_results) for record in whole.records] == [1, 1] and not whole.paid
    (tmp_path / "results/replies.sqlite").unlink()
    assert not run().paid and not run(experiment=ALONE).paid and calls.read_text() == "xx"
    file.write_text(TOOLS.replace("2 * ?", "3 * ?"))  # the logged results no longer hold
    assert len(run().paid) == 2 and calls.read_text() == "xxxx"


def test_a_name_that_a_pattern_uses_is_refused(file, tmp_path, capsys):
    file.write_text("def search(query: str): ...")
    out = play(tmp_path / "results", "--tools", file, experiment=decide.EXPERIMENT)
    assert (out.code, out.paid) == (2, []) and "its own tool search" in capsys.readouterr().err
