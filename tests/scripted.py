"""A scripted model that plays every role of the five patterns from its request alone.

It is a fixture: its scores test the wiring, and are never a result.
"""

import json
import re
from dataclasses import dataclass
from unittest.mock import patch

import reader
from fake_server import completion, serve

import bench
from kestrel_bench import main
from kestrel_bench.core.log import Log
from kestrel_bench.reports import plot


@dataclass
class View:
    """A request, as the scripted model reads it."""

    body: dict

    def texts(self, *roles):
        return [m["content"] or "" for m in self.body["messages"] if m["role"] in roles]

    @property
    def system(self):
        return self.texts("system")[0]

    @property
    def role(self):
        if found := re.search(r"You are the (\w+) specialist", self.system):
            return found[1]
        signs = {
            "front_desk": "You are the front desk",
            "router": "you choose the specialist",
            "combiner": "their reports come",
            "supervisor": "ask the specialist",
        }
        return next((role for role, sign in signs.items() if sign in self.system), "agent")

    @property
    def tools(self):
        return [tool["function"]["name"] for tool in self.body.get("tools", ())]

    @property
    def words(self):
        """What the user said, without the specialists' reports."""
        return "\n\n".join(text.split("\n\nReport from")[0] for text in self.texts("user"))

    @property
    def everything(self):
        return "\n".join(self.texts("system", "user", "assistant", "tool"))

    @property
    def called(self):
        """Every tool call in the history, as (name, arguments)."""
        calls = [call for m in self.body["messages"] for call in m.get("tool_calls", ())]
        return [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in calls]

    @property
    def needed(self):
        return reader.needed_docs(self.words)

    def say(self, content="", calls=(), **more):
        return completion(self.body, content, calls, **more)


def faithful(body):
    """Wastes no call, and is right whenever the policies have reached its request."""
    view = View(body)
    if not view.texts("system"):
        return view.say("Hello.")
    if view.role == "router":
        return view.say(f"ROUTE: {', '.join(view.needed)}")
    if "load_skill" in view.tools:
        loaded = [arguments.get("name") for _, arguments in view.called]
        if lacking := [name for name in view.needed if name not in loaded]:
            return view.say(calls=[("load_skill", {"name": name}) for name in lacking])
    elif view.role == "supervisor":
        asked = [name for name, _ in view.called]
        if lacking := [name for name in view.needed if f"ask_{name}" not in asked]:
            request = {"request": f"Which rules apply? {view.words}"}
            return view.say(calls=[(f"ask_{name}", request) for name in lacking])
    elif "transfer_to" in view.tools:
        visited = [arguments.get("agent") for _, arguments in view.called]
        if lacking := [name for name in view.needed if name not in visited]:
            return view.say(notes(view), [("transfer_to", {"agent": lacking[0]})])
    elif view.role not in ("agent", "combiner"):
        return view.say(notes(view))
    return finish(view)


def notes(view):
    return reader.policy_notes(view.system)


def finish(view):
    """Answer, or read, save and test the file, from whatever is in view."""
    if "write_file" not in view.tools:
        answer = reader.solve(view.words, view.everything)
        return view.say("I lack a figure." if answer is None else f"So:\nANSWER: {answer}")
    steps = {
        "read_file": {},
        "write_file": {"content": reader.write_code(view.everything) or ""},
        "run_tests": {},
    }
    done = [name for name, _ in view.called]
    todo = [(name, arguments) for name, arguments in steps.items() if name not in done]
    return view.say(calls=todo[:1]) if todo else view.say("Done.")


def as_published(body):
    """Fails where the published article says that its model did, and is faithful elsewhere."""
    view = View(body)
    coding = "kestrel.py" in view.words
    if "transfer_to" in view.tools and view.role != "front_desk":
        if not coding:  # keeps the question
            kept = view.role == "shipping" and "membership" in view.needed
            return finish(view) if kept else faithful(body)
        onward = {"shipping": "returns", "returns": "membership"}.get(view.role)
        if onward:  # passes the work on, and none of its figures
            return view.say("I need another policy.", [("transfer_to", {"agent": onward})])
        return view.say("Typical values: Zone 1 costs $5, and", finish="length")
    if view.role == "supervisor" and len(view.needed) == 3 and "bookcase" in view.words:
        asks = [(f"ask_{name}", {"request": view.words}) for name in ("shipping", "returns")]
        return finish(view) if view.called else view.say(calls=asks)
    if view.role == "combiner" and "monitor" in view.words:
        return view.say("However, the two reports disagree. However,", finish="length")
    return faithful(body)


@dataclass
class Outcome:
    code: int
    requests: list
    folders: list

    @property
    def paid(self):
        """The requests without the tiny one that asks a server for its model's name."""
        return [body for body in self.requests if body["messages"][0]["content"] != "Hello"]

    @property
    def folder(self):
        (folder,) = self.folders
        return folder

    @property
    def records(self):
        return list(Log(self.folder))

    @property
    def record(self):
        (record,) = self.records
        return record


def play(results, *flags, respond=faithful, experiment=bench.EXPERIMENT, **server):
    """Run an experiment from its command line, against `respond` served over HTTP."""
    # Drawing the plot takes longer than the run, and has tests of its own.
    with serve(respond, **server) as served, patch.object(plot, "write_plot", return_value=None):
        common = ["--base-url", served.url, "--results", str(results), "--no-preflight"]
        code = main(experiment, [*common, *map(str, flags)])
    return Outcome(
        code, served.requests, sorted(path.parent for path in results.glob("*/run.json"))
    )


def in_order(*replies):
    """A model that gives these replies, as keywords of `completion`, and then repeats the last."""
    left = list(replies)

    def respond(body):
        reply = left.pop(0) if len(left) > 1 else left[0]
        return completion(body, **reply) if isinstance(reply, dict) else reply

    return respond
