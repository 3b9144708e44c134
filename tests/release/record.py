"""Wrote flags.json, names.json and stored.tar.xz. They are the release: never write them again.

The runs in stored.tar.xz are scripted fixtures, not results. Release 93fb70d played them against
the scripted models of its own tests. This script runs only there: with this folder copied into a
checkout of that commit, `PYTHONPATH=.:tests python tests/release/record.py`.
"""

import json
import shutil
import tarfile
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from fake_server import serve
from release import second_look, surface
from release.surface import HERE, STUDIES, actions, experiment, operands, parser_of, value_of

import bench
from kestrel_bench import main

NUMBERS = [0, 1, 2, 3, 10, 12, 50, 200, 256, 1024, 2000, 5000, 10_000, 32_000, 2**24, 2**32 - 2]
OPERANDS = {  # the first is the least that the command needs
    "report": [[], ["r"]],
    "show": [["r", "p", "t"]],
    "compare": [["a"], ["a", "b", "c"]],
    "shop": [["out"]],
    "label": [["r"]],
    "verify": [["c.yaml", "--base", "main"]],
}


def flags(command):
    parser = parser_of(command)
    calls = OPERANDS.get(command.split()[-1], [[]])
    found = {"operands": [[argv, operands(parser, argv)] for argv in calls]}

    def accepted(flag, tries):
        cases = []
        for words in tries:
            with suppress(Exception):
                cases.append([words, value_of(parser, flag, [*calls[0], *words])])
        return cases

    for flag, action in actions(parser).items():
        if flag in ("-h", "--help"):
            continue
        if action.nargs == 0:
            cases = accepted(flag, [[flag]])
        elif flag.endswith("-url") or flag == "--cluster":
            cases = accepted(flag, [[flag, "http://127.0.0.1:8080"]])
        elif action.choices:
            forms = [form for c in action.choices for form in dict.fromkeys([c, c.lower()])]
            cases = accepted(flag, [[flag, form] for form in forms])
        elif not (cases := accepted(flag, [[flag, "a,b"], [flag, "a", flag, "b"]])):
            numbers = accepted(flag, [[flag, str(number)] for number in NUMBERS])
            low, high = numbers[0][0][1], numbers[-1][0][1]
            more = [[flag, "0.5"], [flag, low, high], [flag, low, flag, high]]
            cases = [numbers[0], numbers[-1], *accepted(flag, more)]
        found[flag] = [*accepted(flag, [[]]), *cases]
    return found


def write(name, groups):
    def lines(group):
        return ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in group.items())

    body = ",\n".join(f' "{key}": {{\n{lines(group)}\n }}' for key, group in groups.items())
    (HERE / f"{name}.json").write_text(f"{{\n{body}\n}}\n", "utf-8")


def runs(top):
    script = import_module("scripted")
    faithful = {s: import_module(f"test_{s}").faithful for s in ("ledger", "telephone")}

    def play(name, what, argv, respond=script.as_published, kind="llama-server", suite=None):
        results = top / name
        with serve(respond, kind=kind) as server:
            where = ["--base-url", server.url, "--results", str(results), "--no-preflight"]
            where += ["--suite", str(top / suite)] if suite else []
            assert main(what, [*argv.split(), *where]) == 0
        (folder,) = results.iterdir()
        for path in folder.iterdir():
            if path.name not in ("run.json", "episodes.jsonl", "summary.json", "study.md"):
                path.unlink()
        command = {"argv": argv.split(), "kind": kind, "suite": suite}
        (results / "command.json").write_text(json.dumps(command))

    def mixed(right, wrong):
        """A fault in about one request of five, by its length."""
        return lambda body: (wrong if len(str(body["messages"])) % 5 == 0 else right)(body)

    def guess(body):
        view = script.View(body)
        return view.say("ROUTE: hire" if view.role == "router" else "ANSWER: 66")

    for kind in ("llama-server", "ollama", "unknown"):
        play(kind, bench.EXPERIMENT, "--only q01,q05,q09,q13,q16,kestrel", kind=kind)
    shop = ["shop", str(top / "suites/shop"), "--level", "easy", "--questions", "4", "--seed", "7"]
    assert main(bench.EXPERIMENT, shop) == 0
    play("shop", bench.EXPERIMENT, "--round questions --seed 1 2", suite="suites/shop")
    shutil.copytree(Path(bench.__file__).parent / "examples/bike_hire", top / "suites/csv")
    settings = "--name mine --exact --temperature 0.5 --max-tokens 300"
    play("csv", bench.EXPERIMENT, settings, guess, suite="suites/csv")
    play("example", second_look.EXPERIMENT, "--pattern single,second_look --quick", script.faithful)
    flawed = {
        "chain": import_module("chain_staff").staff({"decision": {"replace_card": False}}),
        "contract": import_module("test_contract").careless(targets=lambda *both: both),
    }
    faithful["doc_size"] = script.faithful
    faithful["remedies"] = import_module("test_remedies").careful
    wrong = {
        "ledger": import_module("test_ledger").drop,
        "telephone": lambda body: faithful["telephone"](body, cap=None),
    }
    for study in STUDIES:
        respond = flawed.get(study) or mixed(faithful[study], wrong.get(study, guess))
        play(study, experiment(study), "--quick", respond)


if __name__ == "__main__":
    commands = {}
    for name in ("bench", *STUDIES):
        for word in ("", "report", "show", "compare", "check", *experiment(name).commands):
            commands[f"{name} {word}".strip()] = flags(f"{name} {word}")
    # What a study shares with bench.py is stored once, under "bench".
    for command in [command for command in commands if not command.startswith("bench")]:
        shared = commands.get(" ".join(["bench", *command.split()[1:]]), {})
        own = {k: v for k, v in commands[command].items() if shared.get(k) != v}
        commands[command] = {"as bench": [k for k in commands[command] if k not in own], **own}
    write("flags", commands)
    modules = ["kestrel_bench", "bench", "calculator", *(f"studies.{s}" for s in STUDIES)]
    groups = {name: surface.names(import_module(name)) for name in modules}
    groups["patterns"] = {name: list(experiment(name).patterns) for name in ("bench", *STUDIES)}
    groups["tasks"] = {s: surface.default_tasks(s) for s in STUDIES if experiment(s).flags}
    write("names", groups)
    with tempfile.TemporaryDirectory() as top, tarfile.open(HERE / "stored.tar.xz", "w:xz") as tar:
        runs(Path(top))
        tar.add(top, ".")
