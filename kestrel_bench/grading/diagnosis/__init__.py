"""Why an episode fell short, worked out by code from its calls and the ground truth."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kestrel_bench.core.episode import Episode
from kestrel_bench.core.task import Grade
from kestrel_bench.grading.diagnosis.coding import diagnose_coding
from kestrel_bench.grading.diagnosis.questions import diagnose_question


def diagnose(episode: Episode, grade: Grade, work: Callable[..., Any]) -> Grade:
    """The grade of a suite's task, with its cause. `work` is the calculator's. No score moves."""
    if episode.workspace:
        return diagnose_coding(episode, grade, episode.workspace)
    try:
        return diagnose_question(episode, grade, work)
    except Exception as error:  # only wrong answers get here, so an `error` would raise the score
        return replace(grade, cause="unexplained", explanation=f"The diagnosis failed: {error!r}.")
