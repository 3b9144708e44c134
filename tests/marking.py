"""A small suite of a user's own, and a scripted model whose answers code can't all mark."""

import csv
import io
import json
import re
from unittest.mock import patch

from scripted import View, play

import bench
import decide
from kestrel_bench import main
from kestrel_bench.core.log import Log
from kestrel_bench.reports import plot

VAGUE = "the depot, or so I am told"  # open, where "Harbour depot" is expected
SIGNS = {"You have all": "single", "is a skill": "skills", "front desk": "handoffs"}


def write_suite(folder, questions=2, answer="Harbour depot", words="Where does {} go?", **more):
    (folder / "docs").mkdir(parents=True, exist_ok=True)
    (folder / "docs" / "places.md").write_text("# Places\n\nAll goes to the Harbour depot.")
    rows = [
        {"id": f"q{n}", "question": words.format(n), "answer": answer, **more}
        for n in range(questions)
    ]
    (folder / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder


def answering(**answers):
    """A model that gives each pattern's answer: a text, or a function of the question's number."""

    def respond(body):
        view = View(body)
        answer = answers[next(name for sign, name in SIGNS.items() if sign in view.system)]
        number = int(re.search(r"\d+|$", view.words)[0] or 0)
        return view.say(f"ANSWER: {answer(number) if callable(answer) else answer}")

    return respond


def run(root, *flags, experiment=bench.EXPERIMENT, suite=None, **answers):
    """Run the named patterns on root/suite. Returns the outcome, with its latest folder alone."""
    chosen = "--suite", suite or root / "suite", "--pattern", ",".join(answers)
    respond = answering(**answers)
    outcome = play(root / "results", *chosen, *flags, respond=respond, experiment=experiment)
    outcome.folders = sorted(outcome.folders, key=lambda f: (f / "run.json").stat().st_mtime_ns)
    del outcome.folders[:-1]
    return outcome


def command(*words, keys=""):
    """Run a command with no model behind it, and with these keys on its standard input."""
    typed = io.StringIO("\n".join(keys))
    with patch("sys.stdin", typed), patch.object(plot, "write_plot", return_value=None):
        return main(bench.EXPERIMENT, list(map(str, words)), others=[decide.EXPERIMENT])


def marks_in(folder, pattern="single"):
    """Each of the pattern's marks in the log, as "open" or as in "right by user"."""
    records = sorted((r for r in Log(folder) if r.pattern == pattern), key=lambda r: r.task)
    return [
        "open" if r.unsure else f"{'right' if r.score else 'wrong'} by {r.marked_by}"
        for r in records
    ]


def rows_in(path):
    return list(csv.DictReader(io.StringIO(path.read_text("utf-8-sig"))))


def summary(folder):
    return json.loads((folder / "summary.json").read_text())
