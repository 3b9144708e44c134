"""`explain`: find where each failed question's point went, and note that in the run's log."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.experiment import Experiment, Repairs
from kestrel_bench.core.log import Log, read_run, writing
from kestrel_bench.core.model import Json
from kestrel_bench.core.progress import progress, say
from kestrel_bench.core.records import Key, Record
from kestrel_bench.core.suite import Question
from kestrel_bench.core.task import Task
from kestrel_bench.core.text import count, listed
from kestrel_bench.core.threads import DaemonThreads
from kestrel_bench.grading.marks import Marks
from kestrel_bench.models.catalogue import MODELS
from kestrel_bench.runs.command import Command, open_models
from kestrel_bench.runs.folders import same_model
from kestrel_bench.runs.header import new_header, update_header
from kestrel_bench.runs.judging import open_judge
from kestrel_bench.runs.marking import apply_marks, say_what_waits
from kestrel_bench.runs.plan import Plan, place_of, spread
from kestrel_bench.runs.repair import (
    MARKS_FILE,
    QuestionRepairs,
    Setup,
    is_failure,
    lost_without_a_call,
)
from kestrel_bench.runs.runner import publish
from kestrel_bench.runs.settings import Settings
from kestrel_bench.suites.load import as_shop, fingerprint, load_suite


@dataclass
class _Question:
    task: Task
    episodes: list[Key] = field(default_factory=list)
    failures: int = 0  # those that need the model


def explain(experiment: Experiment, folder: Path, settings: Settings) -> int:
    """Explain the failures that are still open, and report. Returns the exit code."""
    if not experiment.repairs:
        raise UsageError(f"this {experiment.name} experiment has no `repairs` for explain to try")
    run = read_run(folder)
    plan = _plan_of(run, experiment, _with_settings_of(run, settings))
    if settings.estimate:
        todo = _read_questions(plan, folder, lambda record: None)
        failures = sum(question.failures for question in todo)
        print(f"{count(failures, 'failure')}: at most {count(failures + len(todo), 'call')}.")
        return 0
    apply_marks(folder)
    setup = None
    with writing(folder) as writer:
        if todo := _read_questions(plan, folder, writer.append):
            with _open(plan, experiment.repairs, folder) as setup:
                _repair_all(setup, todo, writer.append)
    publish(experiment, folder)
    say_what_waits(folder)
    _say_what_was_found(folder)
    if setup:
        for reason, number in Counter(setup.why_open).items():
            say(f"{number} left open: {reason}.")
        if settings.budget:
            meter = setup.command.meter
            say(meter.summary() + " Repeat the command to go on." * meter.exhausted)
        if setup.errors:
            raise setup.errors[0]
    return 0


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


def _plan_of(run: Json, experiment: Experiment, settings: Settings) -> Plan:
    """The run's tasks, from its suite in the form that it had then."""
    suite = load_suite(settings.suite) if settings.suite else None
    forms = (suite, as_shop(suite)) if suite else ()
    if not (suite := next((each for each in forms if fingerprint(each) == run["suite"]), None)):
        raise UsageError(
            f"{settings.suite} is not the suite of this run, or has changed since. Give the run's "
            "own with --suite, or repeat the run's command first"
        )
    # No pattern is played again, so only its name is needed, and it may be another script's.
    names = dict.fromkeys([*experiment.patterns, *run["patterns"]], lambda episode: None)
    return Plan(replace(experiment, patterns=names), settings, suite)


def _read_questions(plan: Plan, folder: Path, append: Callable[[Record], None]) -> list[_Question]:
    """Log what needs no call, and return the questions that have other failures."""
    questions: dict[tuple[str, str, str], _Question] = {}
    for record in Log(folder).scored():
        planned = plan.find(record)
        if not (planned and isinstance(planned.task.data, Question)):
            continue
        question = questions.setdefault(place_of(planned.task), _Question(planned.task))
        question.episodes.append(record.key)
        if is_failure(record) and not record.lost_to:
            if lost_to := lost_without_a_call(record):
                append(record.with_fields(lost_to=lost_to))
            else:
                question.failures += 1
    in_order = (questions[place_of(task)] for task in spread(q.task for q in questions.values()))
    return [question for question in in_order if question.failures]


@contextmanager
def _open(plan: Plan, repairs: Repairs, folder: Path) -> Iterator[Setup]:
    """Open the run's model, and refuse any other. An unsure repair gets a row for the user."""
    run, choice = read_run(folder), plan.settings.models["main"]
    if choice.model == "auto" and not choice.base_url:
        choice = replace(choice, model=_short_name(run["model"]))
    with open_models({"main": choice}) as models:
        # Replies are cached under the model as it is now, so no run takes another build's.
        header, marks = new_header(plan, models), Marks(folder / MARKS_FILE)
        then, now = run["model"], header["model"]
        if not same_model(then, now):
            other = "other weights of that name" if now["name"] == then["name"] else now["name"]
            raise UsageError(f"explain needs the run's own model, {then['name']}, and not {other}")
        _note(folder, _other_engine(then["identity"], now["identity"]))
        command = Command(plan, models, folder, header, {folder: run})
        with closing(command), open_judge(command, marks) as judging:
            setup = Setup(command, repairs, judging.judge.settle if judging else marks.apply)
            yield setup
        _note(folder, setup.notes)
        if setup.unsure:
            marks.save(dict.fromkeys(setup.unsure))


def _short_name(model: Json) -> str:
    """The --model for a run that used one of the catalogue's."""
    name = model["name"].lower()
    for short, known in MODELS.items() if "sha256" in model["identity"] else ():
        if name.startswith(short) and name.endswith(known.quant.lower()):
            return short
    raise UsageError(f"explain needs the run's model, {model['name']}; give --model or --base-url")


def _other_engine(then: Json, now: Json) -> list[str]:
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


def _repair_all(setup: Setup, todo: Sequence[_Question], append: Callable[[Record], None]) -> None:
    """Work on as many questions at once as the model has slots, until the budget is spent."""
    command, waiting, done = setup.command, iter(todo), 0
    log, meter = Log(command.folder), command.meter
    running: dict[Future[list[Record]], _Question] = {}
    with progress(sum(question.failures for question in todo), "failures") as show:
        while True:
            may_start = not (meter.exhausted or command.live.stopped.is_set())
            for question in islice(waiting, command.config.jobs - len(running) if may_start else 0):
                repairs = QuestionRepairs(setup, question.task, [*log.standing(question.episodes)])
                running[DaemonThreads().submit(repairs.explain_all)] = question
            if not running:
                return
            show(done, listed(q.task.id for q in running.values()), meter.seconds_left())
            for future in wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done:
                done += running.pop(future).failures
                for record in future.result():
                    append(record)
                    say(f"{record.pattern} {record.task}: {record.lost_to or 'still open'}")


def _say_what_was_found(folder: Path) -> None:
    found = Counter(record.lost_to for record in Log(folder).scored() if is_failure(record))
    failures, still_open = found.total(), found.pop(None, 0)
    places = ", ".join(f"{number} {place}" for place, number in found.most_common())
    explained = f"{failures - still_open} of {count(failures, 'failed question')} explained"
    say(f"{explained}: {places}." if places else f"{explained}.")
