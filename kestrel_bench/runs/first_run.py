"""--suite auto: choose a suite that gives a comparison soon, and say what to try next."""

import shlex
from dataclasses import replace
from pathlib import Path

from kestrel_bench.core.experiment import Experiment
from kestrel_bench.core.log import Log
from kestrel_bench.core.model import Model
from kestrel_bench.core.progress import say, typed_program
from kestrel_bench.runs.estimate import time_for
from kestrel_bench.runs.plan import Plan
from kestrel_bench.runs.play import RunConfig
from kestrel_bench.runs.settings import Settings
from kestrel_bench.suites.built_in import SHIPPED

_MODEL_FLAGS = ("model", "base_url", "engine")


def choose_suite(experiment: Experiment, settings: Settings, model: Model) -> Settings:
    """The settings with a real suite in place of `auto`."""
    if settings.models["main"].base_url is not None:
        say("Suite: the built-in one, because the model is on your own server.")
    elif model.details.get("gpu_layers"):
        say("Suite: the built-in one, because the model is on a GPU.")
    else:
        say("Suite: easy, because the model is on the CPU, where the built-in one takes hours.")
        return replace(settings, suite=SHIPPED["easy"])
    return replace(settings, suite=experiment.suite)


def next_commands(
    config: RunConfig, settings: Settings, plan: Plan, folder: Path, jobs: int
) -> str:
    """Going on, the full benchmark with its time at this run's pace, and the user's documents."""
    experiment = config.experiment
    whole = replace(settings, suite=experiment.suite, patterns=("all",), round="all", only=())
    done = (record for record in Log(folder) if record.calls)  # the long, unfinished ones too
    time = time_for(Plan(experiment, whole).episodes, config, plan, done, jobs)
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
