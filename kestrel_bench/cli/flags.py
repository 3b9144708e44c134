"""The flags of a run, and of each command."""

import argparse
import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from kestrel_bench.cli.spending import add_spending, budget_in, judge_price_in, prices_in
from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.experiment import Experiment
from kestrel_bench.core.model import Json, ModelChoice
from kestrel_bench.core.tools import Toolbox
from kestrel_bench.models.catalogue import MODELS
from kestrel_bench.runs.settings import DEFAULT_SEED, Settings
from kestrel_bench.suites.built_in import AUTO, SHIPPED, find_suite

COMMANDS = {
    "report": "rebuild a run's tables and pages from its log",
    "show": "print one episode",
    "explain": "try each failed question again with one change, to find where its point went",
    "review": "settle the unsure marks yourself",
    "compare": "set runs side by side",
    "check": "test a server before a run, or with --suite alone, validate a suite",
    "import": "turn documents into a suite's specialists",
    "draft": "have a model draft questions on a suite's documents, for you to review",
}
_SAMPLING = ("max_tokens", "temperature", "seed")
# --extra-body can't set these, since the log, the budget and the report rely on their values.
_OWN_FIELDS = {"model", "messages", "tools", "stream", "n", "max_completion_tokens", *_SAMPLING}


class Parser(argparse.ArgumentParser):
    """A wrong call gets one line. Abbreviations are off, since a new flag would break them."""

    def __init__(self, description: str, command: str = "", epilog: str | None = None) -> None:
        super().__init__(description=description, epilog=epilog, allow_abbrev=False)
        if self.prog == "__main__.py":  # argparse names the package only from Python 3.14
            self.prog = f"python -m {sys.modules['__main__'].__package__}"
        self.prog = f"{self.prog} {command}".strip()

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see --help")


def whole(low: int, high: int) -> Callable[[str], int]:
    """An argparse type for a whole number in a range."""

    def parse(text: str) -> int:
        if not (text.isdecimal() and len(text) < 20 and low <= int(text) <= high):
            raise argparse.ArgumentTypeError(f"{text} is not a whole number from {low} to {high}")
        return int(text)

    return parse


SEED = whole(0, 2**32 - 2)  # llama.cpp takes 2**32 - 1 to mean a random seed


def _temperature(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 2:
            return abs(float(text))
    raise argparse.ArgumentTypeError(f"{text} is not a number from 0 to 2")


def _percent(text: str) -> float:
    number = text.removesuffix("%")
    if not (re.fullmatch(r"\d*\.?\d+", number) and float(number) <= 100):
        raise argparse.ArgumentTypeError(f"{text} is not a number from 0 to 100")
    if number == text and 0 < float(number) < 1:
        raise argparse.ArgumentTypeError(
            f"write {float(number) * 100:g}, or {text}% if you mean that"
        )
    return float(number)


def _extra_body(text: str) -> Json:
    try:
        fields = json.loads(text)
        json.dumps(fields, allow_nan=False)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise argparse.ArgumentTypeError("""give a JSON object, such as '{"top_k": 20}'""")
    if own := sorted(fields.keys() & _OWN_FIELDS):
        raise argparse.ArgumentTypeError(f"the run sets {own[0]} itself, by a flag if it has one")
    return fields


def _names(text: str) -> list[str]:
    if not (names := [name.strip() for name in text.split(",") if name.strip()]):
        raise argparse.ArgumentTypeError("give at least one name")
    return names


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _suite_or_auto(text: str) -> Path:
    return AUTO if text == "auto" and not AUTO.is_dir() else find_suite(text)


def run_parser(experiment: Experiment, command: str = "") -> Parser:
    commands = ", ".join([*COMMANDS, *experiment.commands])
    parser = Parser(experiment.description, command, f"Commands, each with its --help: {commands}.")
    add = parser.add_argument_group("what to run").add_argument
    patterns = f"{', '.join(experiment.patterns)}, or all (the default)"
    add("--pattern", type=_names, action="extend", metavar="P[,P...]", help=patterns)
    add("--round", default="all", help="one round, such as questions or coding; default all")
    add("--seed", type=SEED, nargs="+", action="extend", metavar="N", help="default 42")
    add("--only", type=_names, action="extend", metavar="ID[,ID...]", help="these tasks alone")
    add("--quick", action="store_true", help="two questions, or a study's smallest tasks")
    parser.set_defaults(tools=None)
    if experiment.suite:
        tools = "its public functions become tools of the agent that answers the user"
        add("--tools", type=_path, metavar="FILE.py", help=tools)
    if experiment.flags:
        experiment.flags(parser)
    _add_setup(parser, experiment, _suite_or_auto)
    add = parser.add_argument_group("the run").add_argument
    _add_results(add)
    add("--name", default="", metavar="TEXT", help="keep this run in a folder of its own")
    add("--fresh", action="store_true", help="start a new run that takes nothing from earlier ones")
    add("--no-preflight", action="store_true", help="don't test the server first")
    add("--cluster", metavar="ADDRESS", help="send the calls to this Dask scheduler's workers")
    add("--unsafe-no-sandbox", action="store_true", help="run model code even with no sandbox")
    _add_judge(add)
    add_spending(parser, experiment.second_model)
    return parser


def settings_of(experiment: Experiment, args: argparse.Namespace) -> Settings:
    """The parsed flags of a run, in the form that the runner takes."""
    own_flags = argparse.ArgumentParser()
    if experiment.flags:
        experiment.flags(own_flags)
    defaults = {**vars(own_flags.parse_args([])), "quick": False}
    model = "auto" if args.model is None else args.model
    main = ModelChoice(
        model, args.base_url, args.engine, args.ctx, args.jobs, args.exact, args.thinking
    )
    main = replace(main, extra_body=args.extra_body)
    models = {"main": main}
    if args.second_base_url:
        models["second"] = replace(
            main, model=args.second_model or "auto", base_url=args.second_base_url, engine=None
        )
    elif args.second_model:
        models["second"] = replace(main, model=args.second_model)
    return Settings(
        patterns=tuple(dict.fromkeys(args.pattern or ["all"])),
        round=args.round,
        seeds=tuple(dict.fromkeys(args.seed or [DEFAULT_SEED])),
        only=tuple(args.only or ()),
        options=json.loads(json.dumps({name: getattr(args, name) for name in defaults})),
        default_options=defaults,
        suite=experiment.suite and (args.suite or experiment.suite),
        models=models,
        judge=_judge_in(args),
        judge_price=judge_price_in(args),
        temperature=args.temperature or 0.0,
        given=frozenset(name for name in _SAMPLING if getattr(args, name) is not None),
        max_tokens=args.max_tokens,
        results=args.results,
        name=args.name,
        fresh=args.fresh,
        preflight=not args.no_preflight,
        cluster=args.cluster,
        unsafe=args.unsafe_no_sandbox,
        prices=prices_in(args, "second" in models),
        budget=budget_in(args),
        tools=args.tools and Toolbox(args.tools),
        estimate=vars(args).get("--estimate", False),
    )


def _add_judge(add: Callable[..., object]) -> None:
    with suppress(argparse.ArgumentError):  # an experiment that has a --judge of its own keeps it
        add("--judge", dest="--judge", metavar="MODEL", help="a model to settle the unsure marks")
        server = "the judge's server; default --base-url"
        add("--judge-base-url", dest="--judge-base-url", metavar="URL", help=server)
        price = "as --price, for the judge; a budget in money needs it"
        add("--judge-price", dest="--judge-price", nargs="*", metavar="N", help=price)


def _judge_in(args: argparse.Namespace) -> ModelChoice | None:
    model, url = vars(args).get("--judge"), vars(args).get("--judge-base-url")
    if not model:
        if url or model == "":
            raise UsageError("name the judge with --judge MODEL")
        return None
    judge = ModelChoice(model, url or args.base_url, None if url else args.engine, jobs=args.jobs)
    if url and url != args.base_url and (args.base_url or args.second_base_url):
        return replace(judge, key_variable="KESTREL_JUDGE_API_KEY")  # a key goes to one server only
    return judge


def command_parser(experiment: Experiment, command: str) -> Parser:
    parser = Parser(f"{COMMANDS[command].capitalize()}.", command)
    add = parser.add_argument
    if command == "draft":
        wanted = "drafted questions that the suite is to have; default 20"
        add("--questions", type=whole(1, 10_000), default=20, metavar="N", help=wanted)
        add_spending(parser, estimate=False)
    if command in ("check", "draft"):
        _add_setup(parser, experiment, find_suite if command == "check" else _path)
        return parser
    if command == "import":
        kinds = "a PDF, Word, HTML, Markdown or text file, or a folder of them"
        add("sources", nargs="+", type=_path, metavar="SOURCE", help=kinds)
        add("--to", type=_path, required=True, metavar="DIR", help="the suite's folder")
        cut = "cut at headings into specialists of at most this size"
        add("--split", type=whole(1, 2**24), metavar="TOKENS", help=cut)
        return parser
    if command == "report":
        add("run", nargs="?", metavar="RUN", help="a run's folder; default all under --results")
        add("--csv", action="store_true", help="also write episodes.csv")
        shared = "also write report-shared.html, with no text of a document, question or reply"
        add("--no-transcripts", action="store_true", help=shared)
    elif command == "explain":
        add("run", metavar="RUN")
        add("--tools", type=_path, metavar="FILE.py", help="the run's tools, if it had any")
        _add_setup(parser, replace(experiment, second_model=False), find_suite)
        _add_judge(add)
        add_spending(parser, second_model=False)
    elif command == "review":
        add("run", metavar="RUN")
        add("--csv", action="store_true", help="add the answers to marks.csv, for a spreadsheet")
        add("--all", action="store_true", help="also the judge's marks, and texts marked wrong")
        add("--suite", type=find_suite, metavar="DIR", help="the run's suite, if either was moved")
    elif command == "show":
        for name in ("run", "pattern", "task"):
            add(name, metavar=name.upper())
        add("--seed", type=SEED, metavar="N", help="default every seed")
        add("--condition", help="default every condition")
    else:
        add("runs", nargs="+", metavar="RUN")
        add("--published", action="store_true", help="add SOTAAZ Lab's published figures")
        add("--json", action="store_true", help="of two runs, BEFORE and AFTER: print JSON")
        gate = "exit with 1 if AFTER is worse, and with 2 if that could not be checked"
        add("--fail-on-regression", action="store_true", help=gate)
        drop = "also fail if a pattern's score falls by more than this"
        add("--max-drop", type=_percent, metavar="POINTS", help=drop)
        low = "also fail if a pattern scores under this"
        add("--min-score", type=_percent, metavar="PERCENT", help=low)
    _add_results(add)
    return parser


def _add_results(add: Callable[..., object]) -> None:
    add("--results", type=_path, default=Path("results"), metavar="DIR", help="default results")


def _add_setup(parser: Parser, experiment: Experiment, suite: Callable[[str], Path]) -> None:
    parser.set_defaults(suite=None, second_model=None, second_base_url=None)
    if experiment.suite:
        what = f"a folder of documents and questions; for a run also {', '.join(SHIPPED)} or auto"
        parser.add_argument("--suite", type=suite, metavar="DIR", help=what)
    add = parser.add_argument_group("the model").add_argument
    add("--model", help=f"auto (the default), FILE.gguf, REPO:QUANT or one of {', '.join(MODELS)}")
    add("--base-url", metavar="URL", help="a running server; its key goes in KESTREL_API_KEY")
    engines = ["llama-server", "wheel", "embedded"]
    add("--engine", choices=engines, help="how to serve the model ourselves")
    add("--jobs", type=whole(1, 1024), metavar="N", help="calls in flight; default the slots")
    add("--exact", action="store_true", help="one call at a time, with no prompt cache")
    add("--ctx", type=whole(256, 2**24), metavar="N", help="tokens of context a slot")
    add("--max-tokens", type=whole(1, 2**24), metavar="N", help="the limit of every reply")
    add("--temperature", type=_temperature, metavar="T", help="default 0")
    add("--thinking", action="store_true", help="let the model think first")
    fields = "further fields for each request"
    add("--extra-body", type=_extra_body, default={}, metavar="JSON", help=fields)
    if experiment.second_model:
        add("--second-model", metavar="MODEL", help="a cheaper model, for the relays")
        add("--second-base-url", metavar="URL", help="its server; default --base-url")
