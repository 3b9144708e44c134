"""The command line: pick the command, and turn every expected failure into one line."""

import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from kestrel_bench.cli.flags import COMMANDS, command_parser, run_parser, settings_of
from kestrel_bench.core.errors import Paused, ServerError, UsageError
from kestrel_bench.core.experiment import Experiment
from kestrel_bench.core.log import find_run, read_run, runs_in
from kestrel_bench.core.progress import say


def main(
    experiment: Experiment, argv: Sequence[str] | None = None, others: Sequence[Experiment] = ()
) -> int:
    """Returns 0 if every planned episode was scored, 1 if some were not, 2 for bad input.

    Each of the `others` is a further command, under its name.
    """
    named = {other.name: partial(_dispatch, other, (), program=other.name) for other in others}
    experiment = replace(experiment, commands={**experiment.commands, **named})
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _dispatch(experiment, others, list(sys.argv[1:] if argv is None else argv))
    except UsageError as error:
        for line in str(error).split("\n"):  # a file's faults come together
            say(f"error: {line}")
        return 2
    except (ServerError, Paused) as error:
        say(f"error: {error}")
    except KeyboardInterrupt:
        say("Interrupted.")
    except BrokenPipeError:  # as in `show ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        say(f"error: {error}; put that right and repeat the command, which resumes")
    return 1


def _dispatch(
    experiment: Experiment, others: Sequence[Experiment], argv: list[str], program: str = ""
) -> int:
    command = argv[0] if argv else ""
    if command in experiment.commands:
        return experiment.commands[command](argv[1:])
    if command in COMMANDS:
        handler = {
            "report": _report,
            "review": _review,
            "show": _show,
            "explain": _explain,
            "compare": _compare,
            "check": _check,
            "import": _import,
            "draft": _draft,
        }[command]
        args = command_parser(experiment, command).parse_args(argv[1:])
        args.experiments = {each.name: each for each in (*others, experiment)}
        return handler(experiment, args)
    settings = settings_of(experiment, run_parser(experiment, program).parse_args(argv))
    from kestrel_bench.runs.runner import run

    return run(experiment, replace(settings, command=(*program.split(), *argv)))


def _report(experiment: Experiment, args: Namespace) -> int:
    from kestrel_bench.reports.export import write_csv
    from kestrel_bench.reports.page import SHARED
    from kestrel_bench.runs.runner import publish

    folders = [find_run(args.run, args.results)] if args.run else runs_in(args.results)
    if not folders:
        raise UsageError(f"{args.results} holds no run; start one, or name a run's folder")
    for folder in folders:
        if args.no_transcripts:
            (folder / SHARED).touch()  # once it exists, it is rebuilt with the other pages
        own = args.experiments.get(read_run(folder)["experiment"], experiment)
        publish(own, folder, index=not args.run)
        if args.csv:
            say(f"Wrote {write_csv(folder)}")
        if args.no_transcripts:
            say(f"Wrote {folder / SHARED}")
    return 0


def _review(experiment: Experiment, args: Namespace) -> int:
    from kestrel_bench.cli.review import review

    return review(args)


def _show(experiment: Experiment, args: Namespace) -> int:
    from kestrel_bench.reports.show import show

    folder = find_run(args.run, args.results)
    print(show(folder, args.pattern, args.task, seed=args.seed, condition=args.condition))
    return 0


def _explain(experiment: Experiment, args: Namespace) -> int:
    from kestrel_bench.runs.explain import explain
    from kestrel_bench.suites.built_in import suite_at

    run = read_run(folder := find_run(args.run, args.results))
    if not (own := args.experiments.get(run["experiment"])):
        raise UsageError(f"{folder} is a {run['experiment']} run; explain it with its own script")
    if run["suite_location"] and not args.suite:
        args.suite = suite_at(run["suite_location"], folder)
    return explain(own, folder, settings_of(own, run_parser(own).parse_args([], args)))


def _compare(experiment: Experiment, args: Namespace) -> int:
    from kestrel_bench.reports.compare import compare
    from kestrel_bench.reports.gate import Limits, gate
    from kestrel_bench.runs.marking import apply_marks

    folders = [find_run(run, args.results) for run in args.runs]
    for folder in folders:
        apply_marks(folder)
    limits = Limits(args.max_drop, args.min_score)
    is_gate = args.fail_on_regression or limits != Limits()
    if not (args.json or is_gate):
        print(compare(folders, args.published))
        return 0
    if args.published:
        raise UsageError("--published can't go with the gate or --json; leave it out")
    text, code = gate(folders, limits, args.json)
    print(text)
    return code if is_gate else 0


def _draft(experiment: Experiment, args: Namespace) -> int:
    from kestrel_bench.authoring.drafting.draft import draft

    if not args.suite:
        raise UsageError("draft needs --suite DIR, the folder that holds your docs/")
    settings = settings_of(experiment, run_parser(experiment).parse_args([], args))
    return draft(args.suite, args.questions, settings)


def _import(experiment: Experiment, args: Namespace) -> int:
    from kestrel_bench.authoring.importing.sources import import_sources

    return import_sources(args.sources, args.to, args.split)


def _check(experiment: Experiment, args: Namespace) -> int:
    from kestrel_bench.models.catalogue import DEFAULT_CONTEXT
    from kestrel_bench.runs.runner import check
    from kestrel_bench.suites.describe import describe, warnings
    from kestrel_bench.suites.load import load_suite

    if args.suite:
        suite = load_suite(args.suite)
        print(describe(suite))
        for warning in warnings(suite, args.ctx or DEFAULT_CONTEXT):
            print(f"Warning: {warning}")
    if not args.suite or args.model or args.base_url or args.engine:
        check(experiment, settings_of(experiment, run_parser(experiment).parse_args([], args)))
        print("The server is fit for a run.")
    return 0
