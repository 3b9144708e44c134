"""A run from start to finish: plan, resume, preflight, play, report."""

import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from pathlib import Path

from kestrel_bench.core.client import request_text
from kestrel_bench.core.errors import Paused, UsageError
from kestrel_bench.core.experiment import Experiment
from kestrel_bench.core.log import Log, read_run, write_whole, writing
from kestrel_bench.core.model import Json, Model
from kestrel_bench.core.progress import say, typed_program
from kestrel_bench.core.records import Record
from kestrel_bench.core.text import listed
from kestrel_bench.models.programs import speed_hint
from kestrel_bench.runs import header
from kestrel_bench.runs.budget import amount
from kestrel_bench.runs.cache import identifies_weights
from kestrel_bench.runs.command import Command, open_models
from kestrel_bench.runs.estimate import estimate, time_for
from kestrel_bench.runs.folders import has_folder, run_folder, stored_runs
from kestrel_bench.runs.judging import open_judge
from kestrel_bench.runs.loop import Loop
from kestrel_bench.runs.marking import apply_marks, say_what_lapsed, say_what_waits
from kestrel_bench.runs.plan import Plan
from kestrel_bench.runs.play import NO_SANDBOX, Planned, RunConfig
from kestrel_bench.runs.preflight import run_preflight
from kestrel_bench.runs.resume import resume
from kestrel_bench.runs.settings import Settings
from kestrel_bench.suites.built_in import AUTO, SHIPPED
from kestrel_bench.suites.load import as_shop, fingerprint

_LONG_RUN = 15  # episodes, from which building a faster server is worth the wait
_MODEL_FLAGS = ("model", "base_url", "engine")


def run(experiment: Experiment, settings: Settings) -> int:
    """Play what the settings ask for and the log lacks, and report. Returns the exit code."""
    # Planned first where it can be, so that a wrong flag costs no download.
    plan = None if settings.suite is AUTO else Plan(experiment, settings)
    with _open_models(settings) as models:
        plan = plan or Plan(experiment, _choose_suite(experiment, settings, models["main"]))
        with closing(_open_run(plan, models)) as command:
            say_what_lapsed(command.marks)
            loop = _loop_for(command)
            if settings.estimate:
                print(estimate(command, loop))
                return 0
            unscored = _play(command, loop)
    publish(experiment, command.folder, index=True)
    if settings.budget:
        say(_spending(command))
    if settings.suite is AUTO and not experiment.report:  # a study has other next steps
        print(_next_commands(command))
    say_what_waits(command.folder)
    if unscored:
        say(f"{unscored} episodes were not scored; the same command runs them.")
    return int(unscored > 0 or not loop.episodes)


def check(experiment: Experiment, settings: Settings) -> None:
    """Test the server for this experiment, or raise `UsageError`."""
    episodes = Plan(experiment, settings).episodes
    with _open_models(settings) as models:
        config = RunConfig.of(experiment, settings, models)
        run_preflight(models, config, episodes, settings.thinking)


def publish(experiment: Experiment, folder: Path, index: bool = False) -> None:
    """Write a run's pages from its log, and print its tables.

    The list of all runs beside it is brought up to date, and with `index` is begun if need be.
    """
    from kestrel_bench.reports.entries import in_order
    from kestrel_bench.reports.index import write_index
    from kestrel_bench.reports.write import write_reports

    apply_marks(folder)
    run, log = read_run(folder), Log(folder)
    is_own = run["experiment"] == experiment.name
    if experiment.report and is_own:
        keys = in_order((record.key for record in log.scored()), run["patterns"])
        write_whole(folder / "study.md", experiment.report(folder, log.standing(keys)))
    print(write_reports(folder, experiment.about() if is_own else {}), flush=True)
    write_index(folder.parent, index)
    say(f"The tables are in {folder / 'README.md'}, and every episode in report.html beside it.")


def _open_models(settings: Settings) -> AbstractContextManager[dict[str, Model]]:
    if not settings.cluster:
        return open_models(settings.models)
    from kestrel_bench.runs.cluster import open_on_cluster

    return open_on_cluster(settings.cluster, settings.models)


def _choose_suite(experiment: Experiment, settings: Settings, model: Model) -> Settings:
    """The settings with a real suite in place of `auto`."""
    if settings.models["main"].base_url is not None:
        say("Suite: the built-in one, because the model is on your own server.")
    elif model.details.get("gpu_layers"):
        say("Suite: the built-in one, because the model is on a GPU.")
    else:
        say("Suite: easy, because the model is on the CPU, where the built-in one takes hours.")
        return replace(settings, suite=SHIPPED["easy"])
    return replace(settings, suite=experiment.suite)


def _open_run(plan: Plan, models: Mapping[str, Model]) -> Command:
    """Find the run that this command continues, or else the folder for a new one."""
    settings, new = plan.settings, header.new_header(plan, models)
    for note in new["suite_notes"]:
        say(f"Note: {note}")
    stored = stored_runs(settings.results)
    if plan.suite and not settings.fresh and not has_folder(settings.results, new, stored):
        # A run that began when the default business was the shop keeps that prompt.
        older = new | {"suite": fingerprint(shop := as_shop(plan.suite))}
        if has_folder(settings.results, older, stored):
            new, plan = older, Plan(plan.experiment, settings, shop)
    folder = run_folder(settings.results, new, stored)
    return Command(plan, models, folder, new, stored, ask_names=not settings.estimate)


def _loop_for(command: Command) -> Loop:
    """A loop over the episodes that can be played here. It also lists them for run.json."""
    episodes = _runnable(command.plan.episodes, command.config, command.header["not_run"])
    if not (steer := command.plan.experiment.steer):
        # A race stops when it likes, but any other run can be found to be incomplete.
        command.header["planned"] = header.episode_counts(episodes)
        return Loop(command, episodes, None)
    command.header["plan"] = header.outline(episodes, command.config, command.settings.command)
    scheduler = steer(command.header)
    possible = set(scheduler.wanted())
    return Loop(command, [planned for planned in episodes if planned.key in possible], scheduler)


def _runnable(episodes: Sequence[Planned], config: RunConfig, not_run: list[Json]) -> list[Planned]:
    """The episodes that can run here. What can't is said, and added to `not_run`."""
    context, runnable = config.contexts["main"], []
    for planned in episodes:
        task = planned.task
        if not config.can_grade(task):
            reason = NO_SANDBOX
        elif context and task.needs_context > context:
            reason = f"it needs about {task.needs_context:,} tokens of context, not {context:,}"
        else:
            runnable.append(planned)
            continue
        skipped = {"condition": task.condition, "round": task.round, "reason": reason}
        if skipped not in not_run:
            not_run.append(skipped)
            say(f"Skipping {task.round} {task.condition}".strip() + f": {reason}.")
    return runnable


def _play(command: Command, loop: Loop) -> int:
    """Resume, and play the rest. Returns how many went unscored, the budget's stop aside."""
    folder = command.folder
    with open_judge(command, command.marks) as judging, writing(folder) as writer:
        saved = header.save_header(folder, command.header)

        def append(record: Record) -> None:
            writer.append(record)
            header.note_refused_fields(folder, saved["refused_fields"], record)

        kept = {record.key for record in resume(command, _wanted(command, loop.episodes), append)}

        def done() -> Iterator[Record]:
            return (record for record in Log(folder) if record.key in kept)

        if judging:
            judging.catch_up(done, append)
            command.config = replace(command.config, mark=judging.judge.settle)
        for record in done():
            loop.skip(record)
        todo = loop.todo()
        _announce(command, len(todo), sum(planned.key in kept for planned in loop.episodes))
        if todo:
            header.note_extension(folder, _preflight(command, todo, saved.get("preflight")))
        unscored = loop.play(append)
        lent = {f: run for f, run in command.others.items() if f.name in command.cache.reused_from}
        header.note_reuse(folder, lent)
    return unscored


def _wanted(command: Command, episodes: Sequence[Planned]) -> Iterator[Planned]:
    """The episodes to look for in the cache. A script's new folder also gets the plain run's."""
    for folder, run in command.others.items() if command.is_new else ():
        if all(run[key] == command.header[key] for key in ("experiment", "name", "suite")):
            yield from command.plan.beside(Log(folder).scored())
    yield from episodes


def _announce(command: Command, todo: int, reused: int) -> None:
    most = "at most " if command.plan.experiment.steer and todo else ""
    say(f"{command.folder}: {most}{todo} episodes to run, {reused} reused")
    if command.cache.reused_from:
        say(f"Reused replies come from {listed(sorted(command.cache.reused_from))}.")
    if reused and not identifies_weights(command.header["model"]):
        say(
            "The server doesn't identify its weights, so it is taken on trust that the same "
            "name means the same model. If the model has changed, add --fresh."
        )
    if todo >= _LONG_RUN and (hint := speed_hint(command.models["main"].details)):
        say(hint)
    if todo and command.settings.budget:
        say(f"This command may spend {command.meter}.")


def _preflight(command: Command, todo: Sequence[Planned], passed: Json | None) -> Json | None:
    """Test the server within the budget, and return all that it has passed in this run."""
    settings, models = command.settings, command.meter.guard(command.models)
    try:
        if settings.preflight:
            return run_preflight(models, command.config, todo, settings.thinking, passed)
    except Paused:
        pass  # the budget is spent, which the end of the run says
    except UsageError:
        if command.is_new and not Log(command.folder).size:  # an unfit server leaves no empty run
            shutil.rmtree(command.folder)
        raise
    return passed


def _spending(command: Command) -> str:
    """What this command spent of its budget, and what the whole run has cost."""
    meter, calls = command.meter, (call for record in Log(command.folder) for call in record.calls)
    paid: dict[tuple[int, float], float] = {}  # a reply from the cache was paid for once
    for call in calls:
        name = hash(request_text(call.request)), call.seconds
        paid[name] = meter.cost(call.request, call.exchange)
    in_all = amount(sum(paid.values()), meter.unit)
    said = f"{meter.summary()} Added up, the run's calls come to {in_all} in all."
    if not meter.exhausted:
        return said
    but = ", without --fresh," if command.settings.fresh else ""
    return f"{said} Repeat the command{but} to go on, with the whole budget again."


def _next_commands(command: Command) -> str:
    """After --suite auto: going on, the full benchmark with its time, and the user's documents."""
    experiment, settings = command.plan.experiment, command.settings
    whole = replace(settings, suite=experiment.suite, patterns=("all",), round="all", only=())
    time = time_for(Plan(experiment, whole), command)
    program = typed_program()
    model = "".join(
        f" --{name.replace('_', '-')} {shlex.quote(value.partition('?')[0])}"
        for name in _MODEL_FLAGS
        if (value := getattr(settings.models["main"], name)) not in (None, "auto")
    )
    return f"""
Next:
  Go on with this comparison:
    {program} --suite auto --budget 1h{model}
  Run the article's full benchmark{f", {time}" if time else ""}:
    {program}{model}
  Race the patterns on your own documents and questions:
    {program} import DOCUMENTS --to mine
    {program} decide --suite mine{model}"""
