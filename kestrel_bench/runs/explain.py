"""`explain`: find where each failed question's point went, and note that in the run's log."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from kestrel_bench.core.errors import Paused, ServerError, UsageError
from kestrel_bench.core.experiment import Experiment, Repairs
from kestrel_bench.core.log import Log, read_run, writing
from kestrel_bench.core.model import Json
from kestrel_bench.core.prices import prices_of
from kestrel_bench.core.progress import progress, say
from kestrel_bench.core.records import Key, Record
from kestrel_bench.core.suite import Question
from kestrel_bench.core.task import Task
from kestrel_bench.core.text import count, listed
from kestrel_bench.core.threads import DaemonThreads
from kestrel_bench.grading.marks import Answer, Marks
from kestrel_bench.models.catalogue import MODELS
from kestrel_bench.runs.budget import Meter
from kestrel_bench.runs.cache import ReplyCache, sources_of
from kestrel_bench.runs.calls import Caller, calls_at_once, open_models
from kestrel_bench.runs.folders import same_model
from kestrel_bench.runs.header import new_header, update_header
from kestrel_bench.runs.judging import Judging, open_judge, with_judge_price
from kestrel_bench.runs.marking import apply_marks, marks_of, say_what_waits
from kestrel_bench.runs.plan import Plan, spread
from kestrel_bench.runs.play import RunConfig
from kestrel_bench.runs.provenance import ModelNames
from kestrel_bench.runs.repair import (
    MARKS_FILE,
    QuestionRepairs,
    Setup,
    StaysOpen,
    lost_without_a_call,
)
from kestrel_bench.runs.runner import publish
from kestrel_bench.runs.settings import Settings
from kestrel_bench.suites.load import as_shop, fingerprint, load_suite


@dataclass
class _Question:
    """One question of the run, and what this command has found for it."""

    task: Task
    episodes: list[Key] = field(default_factory=list)
    failures: list[Key] = field(default_factory=list)  # those that need the model
    changed: list[Record] = field(default_factory=list)
    why_open: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: ServerError | None = None


def explain(experiment: Experiment, folder: Path, settings: Settings) -> int:
    """Explain the failures that are still open, and report. Returns the exit code."""
    if not experiment.repairs:
        raise UsageError(f"this {experiment.name} experiment has no `repairs` for explain to try")
    run = read_run(folder)
    settings = _with_settings_of(run, settings)
    prices = with_judge_price(settings.prices or prices_of(run), settings.judge_price)
    meter = Meter(settings.budget, prices)
    if settings.estimate:
        todo = _read_questions(experiment, folder, settings, lambda record: None)
        failures = sum(len(question.failures) for question in todo)
        print(f"{count(failures, 'failure')}: at most {count(failures + len(todo), 'call')}.")
        return 0
    apply_marks(folder)
    with writing(folder) as writer:
        if todo := _read_questions(experiment, folder, settings, writer.append):
            with _open(experiment, experiment.repairs, folder, settings, meter) as setup:
                _repair_all(setup, Log(folder), todo, writer.append)
            _note(folder, [note for question in todo for note in question.notes])
    publish(experiment, folder)
    say_what_waits(folder)
    _say_what_was_found(folder, todo)
    if settings.budget:
        say(meter.summary() + " Repeat the command to go on." * meter.exhausted)
    if error := next((question.error for question in todo if question.error), None):
        raise error
    return 0


def _is_failure(record: Record) -> bool:
    """An open mark is no failure yet, and code is not explained."""
    return record.score != 1 and not record.unsure and record.passed is None


def _with_settings_of(run: Json, settings: Settings) -> Settings:
    """The model must be asked as the run asked it, so no flag can change that."""
    logged, choice = run["settings"], settings.models["main"]
    given = {name: getattr(settings, name) for name in settings.given}
    for name, value in (given | ({"thinking": True} if choice.thinking else {})).items():
        if value != logged[name]:
            flag = f"--{name.replace('_', '-')}"
            raise UsageError(f"explain asks the model as the run did; leave out {flag}")
    if (settings.tools and settings.tools.fingerprint) != logged.get("tools"):
        raise UsageError("explain needs the run's own --tools file, unchanged, if it had one")
    extra_body = choice.extra_body or run["model"]["identity"].get("extra_body", {})
    choice = replace(choice, thinking=logged["thinking"], extra_body=extra_body)
    if not choice.base_url:
        choice = replace(choice, ctx=choice.ctx or run["model"]["context"])
    sampling = {name: logged[name] for name in ("temperature", "max_tokens")}
    return replace(settings, models={"main": choice}, **sampling)


def _read_questions(
    experiment: Experiment, folder: Path, settings: Settings, append: Callable[[Record], None]
) -> list[_Question]:
    """Log what needs no call, and return the questions that have other failures."""
    run, log = read_run(folder), Log(folder)
    suite = load_suite(settings.suite) if settings.suite else None
    forms = (suite, as_shop(suite)) if suite else ()
    if not (suite := next((each for each in forms if fingerprint(each) == run["suite"]), None)):
        raise UsageError(
            f"{settings.suite} is not the suite of this run, or has changed since. Give the run's "
            "own with --suite, or repeat the run's command first"
        )
    # No pattern is played again, so only its name is needed, and it may be another script's.
    names = dict.fromkeys([*experiment.patterns, *run["patterns"]], lambda episode: None)
    plan = Plan(replace(experiment, patterns=names), settings, suite)
    questions: dict[tuple[str, str, str], _Question] = {}
    for record in log.scored():
        planned = plan.find(record)
        if not (planned and isinstance(planned.task.data, Question)):
            continue
        question = questions.setdefault(_place(planned.task), _Question(planned.task))
        question.episodes.append(record.key)
        if _is_failure(record) and not record.lost_to:
            if lost_to := lost_without_a_call(record):
                append(record.with_fields(lost_to=lost_to))
            else:
                question.failures.append(record.key)
    in_order = (questions[_place(task)] for task in spread(q.task for q in questions.values()))
    return [question for question in in_order if question.failures]


def _place(task: Task) -> tuple[str, str, str]:
    return task.condition, task.round, task.id


@contextmanager
def _open(
    experiment: Experiment, repairs: Repairs, folder: Path, settings: Settings, meter: Meter
) -> Iterator[Setup]:
    """Open the run's model, and refuse any other."""
    run, log, choice = read_run(folder), Log(folder), settings.models["main"]
    if choice.model == "auto" and not choice.base_url:
        choice = replace(choice, model=_short_name(run["model"]))
    with open_models({"main": choice}) as models:
        header = new_header(experiment, settings, None, models)
        then, now = run["model"], header["model"]
        if not same_model(then, now):
            other = "other weights of that name" if now["name"] == then["name"] else now["name"]
            raise UsageError(f"explain needs the run's own model, {then['name']}, and not {other}")
        _note(folder, _other_engine(then["identity"], now["identity"]))
        held = ModelNames(models, {"main": choice}).hold_to(log, models)
        # Replies are cached under the model as it is now, so no run takes another build's.
        sources, jobs = sources_of(header), calls_at_once(choice, models["main"])
        config = replace(RunConfig.of(experiment, settings, models), mark=marks_of(folder).apply)
        cache = ReplyCache([(log, sources)])
        with closing(cache), _settling(folder, settings, meter) as settle:
            caller = Caller(held, jobs, meter, cache, sources)
            try:
                yield Setup(config, repairs, caller, settle)
            finally:
                caller.live.stopped.set()


@contextmanager
def _settling(
    folder: Path, settings: Settings, meter: Meter
) -> Iterator[Callable[[Record], Record]]:
    """The judge marks an unsure repair. With no judge it gets a row for the user to fill in."""
    marks, saving = Marks(folder / MARKS_FILE), threading.Lock()

    def ask_the_user(record: Record) -> Record:
        with saving:
            marks.save(dict.fromkeys(filter(None, [Answer.of(record)])))
            return marks.apply(record)

    with open_judge(settings.judge) as judge:
        if not judge:
            yield ask_the_user
            return
        with closing(Judging(judge, marks, meter, folder)) as judging:
            yield judging.mark


def _short_name(model: Json) -> str:
    """The --model for a run that used one of the catalogue's."""
    name = model["name"].lower()
    for short, known in MODELS.items() if "sha256" in model["identity"] else ():
        if name.startswith(short) and name.endswith(known.quant.lower()):
            return short
    raise UsageError(f"explain needs the run's model, {model['name']}; give --model or --base-url")


def _other_engine(then: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    if then == now:
        return []
    old, new = (
        f"{each.get('engine')} ({each.get('build') or 'any build'})" for each in (then, now)
    )
    changed = listed(sorted(key for key in {*then, *now} if then.get(key) != now.get(key)))
    how = f"on {new}, and the run on {old}" if old != new else f"with other settings ({changed})"
    return [f"explain asked the model {how}, which can change a reply by itself."]


def _note(folder: Path, notes: Sequence[str]) -> None:
    """Say each note once, and keep it in run.json for the report."""
    for note in dict.fromkeys(notes):
        say(f"Note: {note}")
    kept = dict.fromkeys([*read_run(folder)["explain_notes"], *notes])
    update_header(folder, explain_notes=list(kept))


def _repair_all(
    setup: Setup, log: Log, todo: Sequence[_Question], append: Callable[[Record], None]
) -> None:
    """Work on as many questions at once as the model has slots, until the budget is spent."""
    caller, waiting, done = setup.caller, iter(todo), 0
    running: dict[Future[None], _Question] = {}
    with progress(sum(len(question.failures) for question in todo), "failures") as show:
        while True:
            may_start = not (caller.meter.exhausted or caller.live.stopped.is_set())
            for question in islice(waiting, caller.jobs - len(running) if may_start else 0):
                episodes = list(log.standing(question.episodes))
                running[DaemonThreads().submit(_repair, setup, question, episodes)] = question
            if not running:
                return
            show(done, listed(q.task.id for q in running.values()), caller.meter.seconds_left())
            finished = wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done
            for question in running.values():
                while question.changed:
                    append(record := question.changed.pop(0))
                    say(f"{record.pattern} {record.task}: {record.lost_to or 'still open'}")
                    done += 1
            for future in finished:
                del running[future]
                future.result()


def _repair(setup: Setup, question: _Question, episodes: Sequence[Record]) -> None:
    repairer = QuestionRepairs(setup, question.task, episodes)
    question.notes = repairer.notes
    for record in (record for record in episodes if record.key in question.failures):
        lost_to, repairs = None, list[Json]()
        try:
            lost_to = repairer.explain(record, repairs)
        except StaysOpen as reason:
            question.why_open.append(str(reason))
        except Paused:
            pass  # a later failure may need no new call
        except ServerError as error:
            question.error = error
            if error.gone or error.retry:  # it has been retried already
                setup.caller.live.stopped.set()
        if repairs and (lost_to or repairs != record.repairs):
            question.changed.append(record.with_fields(lost_to=lost_to, repairs=repairs))


def _say_what_was_found(folder: Path, todo: Sequence[_Question]) -> None:
    found = Counter(record.lost_to for record in Log(folder).scored() if _is_failure(record))
    failures, still_open = found.total(), found.pop(None, 0)
    places = ", ".join(f"{number} {place}" for place, number in found.most_common())
    explained = f"{failures - still_open} of {count(failures, 'failed question')} explained"
    say(f"{explained}: {places}." if places else f"{explained}.")
    for reason, number in Counter(why for question in todo for why in question.why_open).items():
        say(f"{number} left open: {reason}.")
