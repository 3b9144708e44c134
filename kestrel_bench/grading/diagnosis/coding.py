"""Why a coding episode fell short, and who wrote its file."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from kestrel_bench.core.episode import CodingFile, Episode
from kestrel_bench.core.model import Json
from kestrel_bench.core.suite import Checked
from kestrel_bench.core.task import Grade
from kestrel_bench.core.text import listed
from kestrel_bench.grading.diagnosis.endings import explained
from kestrel_bench.grading.diagnosis.trace import chooser, numbers, sentence, unseen, unseen_clause

# What code needs for indexing, rounding and percentages, whatever the policy.
_NEUTRAL = {Decimal(text) for text in ("0", "1", "2", "0.5", "0.01", "0.005", "100", "1000")}


def diagnose_coding(episode: Episode, grade: Grade, file: CodingFile) -> Grade:
    """Return the grade with the saved file, its failed cases and, if any fail, the cause."""
    source, checked = file.source, file.run_hidden()
    saved = _saving_call(episode, source)
    writer = None if saved is None else episode.calls[saved].agent
    grade = replace(grade, measures={"writer": writer}, coding=_evidence(source, checked))
    if grade.score == 1:
        return grade
    never, partly = unseen(episode, (doc.name for doc in episode.suite.documents))
    seen = unseen_clause(never, partly)
    if source is None:
        ended = explained(grade, episode.calls)
        why = None if grade.ending == "answered" else ended.explanation
        call = len(episode.calls) - 1 if ended.failed_call is None else ended.failed_call
        explanation = sentence(why, f"{'no' if why else 'No'} file was saved", seen)
        return replace(grade, cause="never_saved", explanation=explanation, failed_call=call)
    if not any(case.loaded for case in checked):
        detail = " ".join(checked[0].detail.split())
        explanation = sentence(f"The saved file does not load: {detail}")
        return replace(grade, cause="does_not_load", explanation=explanation, failed_call=saved)
    invented = [f"{number:f}" for number in _invented(episode, source)]
    stray = f"the code has {listed(invented, most=6)}, which no document has" if invented else ""
    explanation = sentence(_failures(checked), stray, seen)
    # A router that left a document out is to blame, and not the agent who then had to guess.
    chose = chooser(episode) if never else None
    blamed = chose if chose is not None and saved is not None and chose < saved else saved
    return replace(grade, cause="rules_failed", explanation=explanation, failed_call=blamed)


def _evidence(source: str | None, checked: Sequence[Checked]) -> Json:
    failed = [
        {
            "name": item.case.name,
            "rules": item.case.rules,
            "call": item.case.call,
            "expected": item.case.expected,
            "got": item.detail.removeprefix(f"expected {item.case.expected}, got "),
        }
        for item in checked
        if not item.passed and source is not None
    ]
    cases = Counter(rule for item in checked for rule in item.case.rules)
    return {"file": source, "failed": failed, "cases": cases}


def _saving_call(episode: Episode, source: str | None) -> int | None:
    """The last call that gave the saved text to a tool that its agent had."""
    for index, call in reversed(list(enumerate(episode.calls))):
        offered = {tool["function"]["name"] for tool in call.request.get("tools", ())}
        for used in call.reply.tool_calls:
            given = (used.arguments or {}).values()
            if source is not None and used.function.name in offered and source in given:
                return index
    return None


def _failures(checked: Sequence[Checked]) -> str:
    failed = [item for item in checked if not item.passed]
    count = f"{len(failed)} of {len(checked)} hidden cases fail"
    details = Counter(" ".join(item.detail.split()) for item in failed)
    if len(failed) == len(checked):
        detail, times = details.most_common(1)[0]
        return f"{count}, {times} of them with {detail}" if times > 1 else count
    cases = Counter(rule for item in checked for rule in item.case.rules)
    fails = Counter(rule for item in failed for rule in item.case.rules)
    worst = sorted(fails, key=lambda rule: (-fails[rule] / cases[rule], -fails[rule], rule))
    named = [f"{rule} ({fails[rule]} of {cases[rule]})" for rule in worst]
    return f"{count}, in the rules {listed(named, most=4)}" if named else count


def _invented(episode: Episode, source: str) -> list[Decimal]:
    """The code's literals that no document has, as written, in cents or as a rate."""
    texts = [doc.text for doc in episode.suite.documents] + [episode.task.data.starter]
    known = set(_NEUTRAL)
    for figure in numbers(" ".join(texts)):
        known |= {figure, figure * 100, figure / 100, 1 - figure / 100, 100 - figure}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    literals = (str(node.value) for node in ast.walk(tree) if isinstance(node, ast.Constant))
    plain = (Decimal(text) for text in literals if re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,3})?", text))
    return sorted({number for number in plain if number not in known})
