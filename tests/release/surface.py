"""Describes the flags and the public names as data, the same way for the release and for today."""

import dataclasses
import inspect
import json
from argparse import ArgumentParser, Namespace
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest

from kestrel_bench import main

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
STUDIES = ("chain", "contract", "doc_size", "ledger", "remedies", "telephone")


def released(name):
    return json.loads((HERE / f"{name}.json").read_text("utf-8"))


def experiment(name):
    return import_module(name if name == "bench" else f"studies.{name}").EXPERIMENT


def parser_of(command):
    """The parser that answers `--help` for a command such as "bench report"."""
    name, *words = command.split()
    with patch.object(ArgumentParser, "print_help", autospec=True) as shown:  # noqa: SIM117
        with pytest.raises(SystemExit):
            main(experiment(name), [*words, "--help"])
    return shown.call_args.args[0]


def as_json(value):
    return json.loads(json.dumps(value, default=str))


def actions(parser):
    return {flag: action for action in parser._actions for flag in action.option_strings}


def value_of(parser, flag, argv):
    return as_json(getattr(parser.parse_args(argv), actions(parser)[flag].dest))


def operands(parser, argv):
    parsed = parser.parse_args(argv)
    return as_json([getattr(parsed, a.dest) for a in parser._actions if not a.option_strings])


def default_tasks(study):
    """How many tasks each condition of a study has, when no flag is given."""
    parser = ArgumentParser()
    experiment(study).flags(parser)
    counts = {}
    for task in experiment(study).tasks(parser.parse_args([], Namespace(quick=False, suite=None))):
        counts[task.condition] = counts.get(task.condition, 0) + 1
    return counts


def parameters(function):
    """Each as [name, kind, default]. A default that is no plain value is given by its type."""

    def default(value):
        if value is inspect.Parameter.empty:
            return "required"
        plain = value is None or isinstance(value, (str, int, float, tuple))
        return repr(value) if plain else "an object"

    found = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, default(each.default)] for each in found]


def names(module):
    """Each name in `__all__` and each public member of its classes: its parameters, or None."""
    found = {}
    for name in module.__all__:
        value = getattr(module, name)
        found[name] = parameters(value) if callable(value) else None
        if inspect.isclass(value):
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            inherited = set(dir(dict) if issubclass(value, dict) else ())  # with no signatures
            for member in sorted({*dir(value), *(field.name for field in fields)} - inherited):
                if not member.startswith("_"):
                    part = getattr(value, member, None)
                    found[f"{name}.{member}"] = (
                        parameters(part) if inspect.isroutine(part) else None
                    )
    return found
