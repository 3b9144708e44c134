"""A run from start to finish: plan, resume, preflight, play, report."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import chain
from pathlib import Path

from kestrel_bench import sandbox
from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.experiment import Experiment
from kestrel_bench.core.log import FORMAT, Log, read_run, write_whole, writing
from kestrel_bench.core.model import Json
from kestrel_bench.core.prices import prices_of
from kestrel_bench.core.progress import say
from kestrel_bench.core.suite import Suite
from kestrel_bench.models import hardware
from kestrel_bench.runs.budget import Meter
from kestrel_bench.runs.estimate import estimate, logged_costs
from kestrel_bench.runs.folders import Stored, authors, lenders, run_folder, stored_runs
from kestrel_bench.runs.loop import play_all
from kestrel_bench.runs.plan import Plan
from kestrel_bench.runs.play import Planned, Stage
from kestrel_bench.runs.players import Players, on_this_machine
from kestrel_bench.runs.provenance import Provenance
from kestrel_bench.runs.reuse import Resumed, readable, resume, reusable
from kestrel_bench.runs.settings import Settings
from kestrel_bench.runs.steering import outline, still_wanted
from kestrel_bench.suites.load import fingerprint
from kestrel_bench.suites.questions import TYPES_IGNORED

_NO_SANDBOX = "this system has no sandbox for the model's code; --unsafe-no-sandbox runs it anyway"


def run(experiment: Experiment, settings: Settings) -> int:
    plan = Plan(experiment, settings)
    for note in plan.suite.notes if plan.suite else ():
        if TYPES_IGNORED in note:  # it moves scores, so it can't wait for `check`
            say(f"warning: {note}")
    with _open_players(settings) as players:
        stage = _stage(experiment, settings, players)
        header = _header(experiment, settings, plan.suite, players)
        stored = stored_runs(settings.results)
        folder = run_folder(settings.results, header, stored)
        others = lenders(folder, header, stored)
        can_grade = stage.unsafe or header["sandbox"] is not None
        episodes = _runnable(plan.episodes, stage, can_grade, header["not_run"])
        if experiment.steer:
            header["plan"] = outline(episodes, stage)
            possible = set(experiment.steer(header).wanted())
            episodes = [planned for planned in episodes if planned.key in possible]
        logs, is_new, untested = readable(others), not folder.exists(), settings.preflight
        prices, budget = settings.prices or prices_of(stored.get(folder, {})), settings.budget
        if budget and budget.unit == "dollars" and not prices:
            raise UsageError("a budget in money needs --price IN OUT, in dollars a million tokens")
        if settings.estimate:
            logged = logged_costs(Log(folder), logs, plan, episodes, stage, can_grade, prices)
            if experiment.steer:
                priced = {**header, "prices": {role: vars(each) for role, each in prices.items()}}
                left = [planned for planned in episodes if planned.key not in logged]
                left = still_wanted(experiment.steer(priced), folder, logged, left)
                episodes = [planned for planned in episodes if planned.key in logged] + left
            print(estimate(players, stage, episodes, logged, prices, budget))
            return 0
        # Tested first, so that a broken server leaves no empty run.
        if untested and is_new and not any(reusable(logs, episodes, stage)):
            header["preflight"] = _preflight(players, stage, episodes, settings.thinking)
            untested = False
        # A script that can't share the plain run's folder still gets its episodes to compare with.
        twins = [log for log in logs if is_new and _same_work(others[log.folder], header)]
        wanted = chain(plan.beside(chain(*(log.scored() for log in twins))), episodes)
        with writing(folder) as writer:
            saved, log = _save_header(folder, header), Log(folder)
            source = Provenance(folder, log.scored(), players.models, settings.models)
            resumed = resume(log, logs, plan, wanted, stage, can_grade, writer.append, source.fits)
            if resumed.lenders:
                saved = _save_header(folder, header, _inherited(saved, others, resumed, is_new))
            todo = [planned for planned in episodes if planned.key not in resumed.kept]
            reused = len(episodes) - len(todo)
            if steering := experiment.steer(saved) if experiment.steer else None:
                todo = still_wanted(steering, folder, resumed.kept, todo)
            most = "at most " if steering and todo else ""
            _announce(folder, f"{most}{len(todo)}", reused, resumed)
            if untested and todo:
                passed = saved.get("preflight")
                header["preflight"] = _preflight(players, stage, todo, settings.thinking, passed)
            if todo:  # replay alone leaves the hardware as it was when the replies were made
                _save_header(folder, header, {**header, "machines": _machines(saved, header)})
            meter = Meter(budget, prices, todo if steering else episodes, todo) if budget else None
            unscored = play_all(
                players, stage, todo, source, writer.append, settings.thinking, steering, meter
            )
    publish(experiment, folder)
    if unscored := unscored + sum(p.key in resumed.ungraded for p in episodes):
        say(f"{unscored} episodes were not scored; the same command runs them.")
    skipped = not can_grade and any(planned.task.needs_sandbox for planned in plan.episodes)
    return int(unscored > 0 or (skipped and not episodes))


def check(experiment: Experiment, settings: Settings) -> None:
    plan = Plan(experiment, settings)
    with _open_players(settings) as players:
        _preflight(players, _stage(experiment, settings, players), plan.episodes, settings.thinking)


def publish(experiment: Experiment, folder: Path) -> None:
    """Write a run's pages from its log, and print its tables."""
    from kestrel_bench.reports.write import write_reports

    if experiment.report and read_run(folder)["experiment"] == experiment.name:
        write_whole(folder / "study.md", experiment.report(folder, Log(folder).scored()))
    print(write_reports(folder), flush=True)
    say(f"The tables are in {folder / 'README.md'}, and every episode in report.html beside it.")


def _open_players(settings: Settings) -> AbstractContextManager[Players]:
    if not settings.cluster:
        return on_this_machine(settings.models)
    from kestrel_bench.runs.cluster import on_cluster

    return on_cluster(settings.cluster, settings.models)


def _stage(experiment: Experiment, settings: Settings, players: Players) -> Stage:
    contexts = {role: model["context"] for role, model in players.models.items()}
    serial = players.jobs == 1
    return Stage(
        experiment, contexts, settings.temperature, settings.max_tokens, settings.unsafe, serial
    )


def _header(
    experiment: Experiment, settings: Settings, suite: Suite | None, players: Players
) -> Json:
    return {
        "format": FORMAT,
        "experiment": experiment.name,
        "name": settings.name,
        "model": players.models["main"],
        "second_model": players.models.get("second"),
        "hosts": [model["details"].get("host", "") for model in players.models.values()],
        "settings": {
            "temperature": settings.temperature,
            "max_tokens": settings.max_tokens,
            "thinking": settings.thinking,
            "exact": settings.models["main"].exact,
        },
        "suite": fingerprint(suite) if suite else None,
        "sandbox": sandbox.mechanism(),
        "hardware": hardware.describe(),
        "patterns": list(experiment.patterns),
        "authors": authors(experiment),
        "baselines": dict(experiment.baselines),
        "not_run": [],
        "prices": {role: vars(price) for role, price in settings.prices.items()},
    }


def _save_header(folder: Path, header: Json, changes: Json | None = None) -> Json:
    earlier = read_run(folder) if (folder / "run.json").exists() else header
    kept = [each for each in earlier["not_run"] if each["reason"] != _NO_SANDBOX]
    saved = {
        **earlier,
        **(changes or {}),
        **({"plan": header["plan"]} if "plan" in header else {}),
        "hosts": header["hosts"],
        "prices": header["prices"] or earlier.get("prices", {}),
        "patterns": list(dict.fromkeys([*header["patterns"], *earlier["patterns"]])),
        "authors": {**earlier.get("authors", {}), **header["authors"]},
        "not_run": kept + [each for each in header["not_run"] if each not in kept],
    }
    write_whole(folder / "run.json", json.dumps(saved, indent=2) + "\n")
    return saved


def _same_work(run: Json, header: Json) -> bool:
    return all(run[key] == header[key] for key in ("experiment", "suite"))


def _inherited(saved: Json, others: Stored, resumed: Resumed, is_new: bool) -> Json:
    """What run.json takes from the runs whose episodes were reused."""
    names = {*saved.get("reused_from", ()), *(folder.name for folder in resumed.lenders)}
    runs = [others[folder] for folder in sorted(resumed.lenders)]
    if not is_new:
        return {"machines": _machines(saved, *runs), "reused_from": sorted(names)}
    facts = {key: run[key] for run in runs for key in ("hardware", "preflight") if run.get(key)}
    return {**facts, "machines": _machines(*runs), "reused_from": sorted(names)}


def _machines(*runs: Json) -> list[str]:
    """Every machine that timed an episode of these runs; `hardware` is only the latest."""
    names = (run.get("machines") or [hardware.name(run.get("hardware") or {})] for run in runs)
    return list(dict.fromkeys(filter(None, chain(*names))))


def _announce(folder: Path, todo: str, reused: int, resumed: Resumed) -> None:
    stale = f", {resumed.stale} stale in the log" if resumed.stale else ""
    say(f"{folder}: {todo} episodes to run, {reused} reused{stale}")
    if resumed.lenders:
        say(f"Reused episodes come from {', '.join(sorted(f.name for f in resumed.lenders))}.")
    for warning in sorted(resumed.warnings):
        say(f"warning: {warning}")
    if error := next(iter(resumed.ungraded.values()), None):
        say(f"error: the grader raises {error}. The replies are kept, so a fix costs no call.")


def _runnable(
    episodes: Sequence[Planned], stage: Stage, can_grade: bool, not_run: list[Json]
) -> list[Planned]:
    """The episodes that can run here. What can't is said, and added to `not_run`."""
    context, runnable = stage.contexts["main"], []
    for planned in episodes:
        task = planned.task
        if task.needs_sandbox and not can_grade:
            reason = _NO_SANDBOX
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


def _preflight(
    players: Players,
    stage: Stage,
    episodes: Sequence[Planned],
    thinking: bool,
    passed: Json | None = None,
) -> Json | None:
    """Returns what the server has now passed, which this run need not test again."""
    samples = {(p.pattern, p.task.round, p.task.condition): p for p in episodes}.values()
    openings = [(p.pattern, request) for p in samples if (request := stage.first_request(p))]
    if not openings:
        return passed
    prompts: dict[str, str] = {}
    for pattern, request in openings:
        texts = [str(message.get("content")) for message in request["messages"]]
        text = "\n".join([*texts, *map(json.dumps, request.get("tools", ()))])
        prompts[pattern] = max(prompts.get(pattern, ""), text, key=len)
    tools = any("tools" in request for _, request in openings)
    size = max(map(len, prompts.values()))
    # Only a context that isn't stated takes calls to test; a longer question needs no new ones.
    fits = all(stage.contexts.values()) or size <= 1.1 * (passed or {}).get("characters", 0)
    known = bool(passed and fits and passed["tools"] >= tools)
    needs = {
        "calls": not known,
        "thinking": thinking,
        "needs_tools": tools,
        "prompts": prompts,
        "max_tokens": max(request.get("max_tokens", 0) for _, request in openings),
    }
    if not known:
        say("Preflight: testing the server with a few small calls.")
    findings = list(dict.fromkeys(players.preflight(needs)))
    for finding in findings:
        if not finding.fatal:
            say(f"warning: {finding.message}")
    if fatal := [finding.message for finding in findings if finding.fatal]:
        raise UsageError(f"{' '.join(fatal)} (--no-preflight runs anyway)")
    if known:
        return passed
    before = passed or {"tools": False, "characters": 0}
    return {"tools": tools or before["tools"], "characters": max(size, before["characters"])}
