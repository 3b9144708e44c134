"""Why an episode fell short, where its calls show that plainly. No model is asked."""

from dataclasses import replace

from kestrel_bench.core.episode import Episode
from kestrel_bench.core.task import Grade
from kestrel_bench.grading.diagnosis.coding import diagnose_coding
from kestrel_bench.grading.diagnosis.questions import diagnose_question
from kestrel_bench.grading.diagnosis.shop import Calculator


def diagnose(episode: Episode, grade: Grade, work: Calculator) -> Grade:
    """Add the cause of a failure to its grade. `work` is calculator.work. No score changes."""
    if episode.workspace:
        return diagnose_coding(episode, grade, episode.workspace)
    try:
        return diagnose_question(episode, grade, work)
    except Exception as error:  # only wrong answers get here, so an `error` would raise the score
        return replace(grade, cause="unexplained", explanation=f"The diagnosis failed: {error!r}.")
