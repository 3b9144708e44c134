"""A run from start to finish: plan, resume, preflight, play, report."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from kestrel_bench.core.client import request_text
from kestrel_bench.core.errors import Paused, UsageError
from kestrel_bench.core.experiment import Experiment
from kestrel_bench.core.log import Log, read_run, write_whole, writing
from kestrel_bench.core.model import Json, Model
from kestrel_bench.core.prices import prices_of
from kestrel_bench.core.progress import say
from kestrel_bench.core.records import Record
from kestrel_bench.core.text import listed
from kestrel_bench.grading.marks import Marks
from kestrel_bench.models.programs import speed_hint
from kestrel_bench.runs.budget import Meter, amount
from kestrel_bench.runs.cache import ReplyCache, identifies_weights, sources_of
from kestrel_bench.runs.calls import Caller, calls_at_once, open_models
from kestrel_bench.runs.estimate import estimate
from kestrel_bench.runs.first_run import choose_suite, next_commands
from kestrel_bench.runs.folders import has_folder, reusable_runs, run_folder, stored_runs
from kestrel_bench.runs.header import (
    NO_SANDBOX,
    machines,
    new_header,
    note_refused_fields,
    save_header,
    update_header,
)
from kestrel_bench.runs.judging import Judging, open_judge, with_judge_price
from kestrel_bench.runs.loop import Loop
from kestrel_bench.runs.marking import apply_marks, marks_file, say_what_lapsed, say_what_waits
from kestrel_bench.runs.plan import Plan, episode_counts, task_by_task
from kestrel_bench.runs.play import Planned, RunConfig
from kestrel_bench.runs.preflight import run_preflight
from kestrel_bench.runs.provenance import ModelNames
from kestrel_bench.runs.resume import Resumed, resume
from kestrel_bench.runs.scheduling import outline, still_wanted
from kestrel_bench.runs.scoreboard import Scoreboard
from kestrel_bench.runs.settings import Settings
from kestrel_bench.suites.built_in import AUTO, location_of
from kestrel_bench.suites.load import as_shop, fingerprint

_LONG_RUN = 15  # episodes, from which building a faster server is worth the wait


def run(experiment: Experiment, settings: Settings) -> int:
    """Play what the settings ask for and the log lacks, and report. Returns the exit code."""
    # Planned first where it can be, so that a wrong flag costs no download.
    plan = None if settings.suite is AUTO else Plan(experiment, settings)
    with _open_models(settings) as models:
        chosen = settings if plan else choose_suite(experiment, settings, models["main"])
        command = _Command(experiment, chosen, plan or Plan(experiment, chosen), models)
        if settings.estimate:
            print(command.estimate())
            return 0
        with open_judge(settings.judge) as judge:
            unscored = command.play(judge)
    publish(experiment, command.folder, index=True)
    if settings.budget:
        say(command.spending())
    if settings.suite is AUTO and not experiment.report:  # a study has other next steps
        print(next_commands(command.config, chosen, command.plan, command.folder, command.jobs))
    say_what_waits(command.folder)
    if unscored:
        say(f"{unscored} episodes were not scored; the same command runs them.")
    return int(unscored > 0 or not command.episodes)


def check(experiment: Experiment, settings: Settings) -> None:
    """Test the server for this experiment, or raise `UsageError`."""
    episodes = Plan(experiment, settings).episodes
    with _open_models(settings) as models:
        run_preflight(
            models, RunConfig.of(experiment, settings, models), episodes, settings.thinking
        )


def publish(experiment: Experiment, folder: Path, index: bool = False) -> None:
    """Write a run's pages from its log, and print its tables.

    The list of all runs beside it is brought up to date, and with `index` is begun if need be.
    """
    from kestrel_bench.reports.index import write_index
    from kestrel_bench.reports.write import write_reports

    apply_marks(folder)
    is_own = read_run(folder)["experiment"] == experiment.name
    if experiment.report and is_own:
        write_whole(folder / "study.md", experiment.report(folder, Log(folder).scored()))
    print(write_reports(folder, experiment.about() if is_own else {}), flush=True)
    write_index(folder.parent, index)
    say(f"The tables are in {folder / 'README.md'}, and every episode in report.html beside it.")


def _open_models(settings: Settings) -> AbstractContextManager[dict[str, Model]]:
    if not settings.cluster:
        return open_models(settings.models)
    from kestrel_bench.runs.cluster import open_on_cluster

    return open_on_cluster(settings.cluster, settings.models)


class _Command:
    """One command's work on one run, with its models open."""

    def __init__(
        self, experiment: Experiment, settings: Settings, plan: Plan, models: Mapping[str, Model]
    ) -> None:
        self.settings, self.plan, self.models = settings, plan, models
        self.jobs = calls_at_once(settings.models["main"], models["main"])
        self.config = RunConfig.of(experiment, settings, models, self.jobs)
        self.header = header = new_header(experiment, settings, plan.suite, models)
        for note in header["suite_notes"]:
            say(f"Note: {note}")
        stored = stored_runs(settings.results)
        if plan.suite and not settings.fresh and not has_folder(settings.results, header, stored):
            # A run that began when the default business was the shop keeps that prompt.
            older = fingerprint(shop := as_shop(plan.suite))
            if has_folder(settings.results, header | {"suite": older}, stored):
                header["suite"] = older
                self.plan = plan = Plan(experiment, settings, shop)
        self.folder = run_folder(settings.results, header, stored)
        self.is_new = not self.folder.exists()
        earlier = stored.get(self.folder, header)
        self.others = {} if earlier["fresh"] else reusable_runs(self.folder, header, stored)
        header["suite_location"] = settings.suite and location_of(settings.suite, self.folder)
        header["prices"] = header["prices"] or earlier["prices"]
        prices = with_judge_price(prices_of(header), settings.judge_price)
        self.meter = Meter(settings.budget, prices)
        self.questions = plan.suite.questions if plan.suite else ()
        self.marks = Marks(marks_file(self.folder, header), self.questions)
        say_what_lapsed(self.marks)
        self.config = replace(self.config, mark=self.marks.apply)
        self.episodes = _runnable(plan.episodes, self.config, header["not_run"])
        if experiment.steer:
            header["plan"] = outline(self.episodes, self.config, settings.command)
            possible = set(experiment.steer(header).wanted())
            self.episodes = [planned for planned in self.episodes if planned.key in possible]
        else:  # a race stops when it likes, but any other run can be found to be incomplete
            header["planned"] = episode_counts(self.episodes)

    def estimate(self) -> str:
        """What is left to play and what it will cost. Nothing is written."""
        log, steer = Log(self.folder), self.config.experiment.steer
        gained: list[Record] = []
        with self._caller(log, on_disk=False) as caller:
            kept = resume(log, self.plan, self.episodes, self.config, caller, gained.append).kept
            new = {record.key: record for record in gained}

            def done() -> Iterator[Record]:
                older = (record for record in log if record.key not in new)
                return (record for record in chain(older, new.values()) if record.key in kept)

            todo = [planned for planned in self.episodes if planned.key not in kept]
            if steer:
                todo = still_wanted(steer(self.header), done(), todo)
            return estimate(caller, self.config, self.plan, done(), todo, prices_of(self.header))

    def play(self, judge: Model | None) -> int:
        """Returns the number of wanted episodes that are unscored, the budget's stop aside."""
        folder, experiment = self.folder, self.config.experiment
        with self._caller(Log(folder)) as caller, writing(folder) as writer, ExitStack() as stack:
            saved = save_header(folder, self.header)

            def append(record: Record) -> None:
                writer.append(record)
                note_refused_fields(folder, saved["refused_fields"], record)

            resumed = resume(Log(folder), self.plan, self._wanted(), self.config, caller, append)
            todo = [planned for planned in self.episodes if planned.key not in resumed.kept]
            reused = len(self.episodes) - len(todo)

            def done() -> Iterator[Record]:
                return (record for record in Log(folder) if record.key in resumed.kept)

            config = self.config
            if judge:
                judging = Judging(judge, self.marks, self.meter, folder)
                stack.callback(judging.close)
                judging.catch_up(done, self.questions, append)
                config = replace(config, mark=judging.mark)
            if scheduler := experiment.steer(saved) if experiment.steer else None:
                todo = still_wanted(scheduler, done(), todo)
            elif self.settings.budget:
                todo = task_by_task(todo, self.episodes)
            self._announce(todo, reused, resumed, caller)
            unscored = sum(planned.key in resumed.ungraded for planned in self.episodes)
            if todo:
                self._prepare(caller, todo, saved)
                scores = Scoreboard(done(), self.settings.thinking)
                unscored += Loop(caller, config, todo, append, scores, scheduler).play()
            self._note_reuse(caller.cache.reused_from)
        return unscored

    def spending(self) -> str:
        """What this command spent of its budget, and what the whole run has cost."""
        calls = (call for record in Log(self.folder) for call in record.calls)
        paid: dict[tuple[int, float], float] = {}  # a reply from the cache was paid for once
        for call in calls:
            name = hash(request_text(call.request)), call.seconds
            paid[name] = self.meter.cost(call.request, call.exchange)
        total = sum(paid.values())
        in_all = amount(total, self.meter.unit)
        said = f"{self.meter.summary()} Added up, the run's calls come to {in_all} in all."
        if not self.meter.exhausted:
            return said
        but = ", without --fresh," if self.settings.fresh else ""
        return f"{said} Repeat the command{but} to go on, with the whole budget again."

    @contextmanager
    def _caller(self, log: Log, on_disk: bool = True) -> Iterator[Caller]:
        names = ModelNames(self.models, self.settings.models)
        logs = {folder: Log(folder) for folder in self.others}
        if on_disk and (log.size or logs):
            names.ask(self.meter.guard(self.models))
        models = names.hold_to(log, self.models)
        self.others = {f: run for f, run in self.others.items() if not names.conflict(logs[f])}
        feeds = [(logs[folder], sources_of(run)) for folder, run in self.others.items()]
        sources = sources_of(self.header)
        with closing(ReplyCache([(log, sources), *feeds], on_disk)) as cache:
            yield Caller(models, self.jobs, self.meter, cache, sources)

    def _wanted(self) -> Iterator[Planned]:
        """A script that can't share the plain run's folder still gets its episodes to compare."""
        for folder, run in self.others.items() if self.is_new else ():
            if all(run[key] == self.header[key] for key in ("experiment", "name", "suite")):
                yield from self.plan.beside(Log(folder).scored())
        yield from self.episodes

    def _announce(self, todo: list[Planned], reused: int, resumed: Resumed, caller: Caller) -> None:
        most = "at most " if self.config.experiment.steer and todo else ""
        stale = f", {resumed.stale} stale in the log" if resumed.stale else ""
        say(f"{self.folder}: {most}{len(todo)} episodes to run, {reused} reused{stale}")
        if caller.cache.reused_from:
            say(f"Reused replies come from {listed(sorted(caller.cache.reused_from))}.")
        if reused and not identifies_weights(self.header["model"]):
            say(
                "The server doesn't identify its weights, so it is taken on trust that the same "
                "name means the same model. If the model has changed, add --fresh."
            )
        for warning in sorted(resumed.warnings):
            say(f"warning: {warning}")
        if error := next(iter(resumed.ungraded.values()), None):
            say(f"error: the grader raises {error}. The replies are kept, so a fix costs no call.")
        if len(todo) >= _LONG_RUN and (hint := speed_hint(self.models["main"].details)):
            say(hint)
        if todo and self.settings.budget:
            say(f"This command may spend {self.meter}.")

    def _prepare(self, caller: Caller, todo: Sequence[Planned], saved: Json) -> None:
        """Test the server, and note in run.json that this machine is about to add episodes."""
        passed = saved.get("preflight")
        try:
            with suppress(Paused):
                if self.settings.preflight:
                    models = self.meter.guard(caller.models)
                    passed = run_preflight(
                        models, self.config, todo, self.settings.thinking, passed
                    )
        except UsageError:
            if self.is_new and not Log(self.folder).size:  # an unfit server leaves no empty run
                shutil.rmtree(self.folder)
            raise
        here = {"hardware": self.header["hardware"]}
        looks = saved["looks"] + (self.folder / "summary.json").exists()
        update_header(
            self.folder, preflight=passed, machines=machines(saved, here), looks=looks, **here
        )

    def _note_reuse(self, names: set[str]) -> None:
        if runs := [run for folder, run in self.others.items() if folder.name in names]:
            saved = read_run(self.folder)
            reused_from = sorted({*saved["reused_from"], *names})
            update_header(self.folder, reused_from=reused_from, machines=machines(*runs, saved))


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
