"""The work that an arm of the contract study produces, and how it is scored."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field

from kestrel_bench import Episode, Grade, Reply
from studies.contract.contracts import tidied
from studies.contract.world import Repository, failure
from studies.shared import tokens_written


@dataclass
class Work:
    """An arm's own copy of the repository's files, and what happened as it changed them."""

    files: dict[str, str]
    first_pass: dict[str, str] = field(default_factory=dict)  # the files as first handed in
    ending: str = "answered"
    stopped: tuple[str, str] | None = None  # the guard that ended the work, and why
    retries: list[str] = field(default_factory=list)  # the guards that sent something back
    questions: int = 0
    unclear: list[str] = field(default_factory=list)  # "echo", "acceptance": let through unchecked
    turns_left: int = sys.maxsize  # the implementer's budget; a retry doesn't renew it
    out_of_turns: bool = False  # the contract's budget ended the work
    misled_at: int | None = None  # the planner's call, if its handoff left out the live module

    def passes(self, guard: str, reply: Reply, fault: str | None, retries: int) -> bool:
        """Note what a guard made of a reply, and return whether the work goes on."""
        self.retries += [guard] * retries
        if fault:
            self.ending, self.stopped = reply.ending, (guard, fault)
        return not fault


def changed(repo: Repository, files: Mapping[str, str]) -> list[str]:
    return [path for path, text in files.items() if text != repo.files.get(path)]


def review(episode: Episode, files: Mapping[str, str]) -> tuple[str, str]:
    """The outcome and its reason, judged by the hidden cases and not by the contract."""
    repo = episode.task.data
    if not (paths := changed(repo, files)):
        return "gave_up", "no file was changed"
    if others := ", ".join(path for path in paths if path != repo.live):
        if repo.live in paths:
            return "scope_creep", f"{others} changed as well as {repo.live}"
        return "wrong_target", f"{others} changed in place of {repo.live}"
    fault = failure(episode, files, repo.live, repo.hidden)
    return ("wrong_fix", fault) if fault else ("approved", "")


def last_write(episode: Episode, paths: list[str]) -> int:
    """The index of the last call that wrote one of the paths, or else of the last call."""
    writes = [
        index
        for index, call in enumerate(episode.calls)
        for tool in call.reply.tool_calls
        if tool.function.name == "write_file"
        and tidied(str((tool.arguments or {}).get("path"))) in paths
    ]
    return writes[-1] if writes else len(episode.calls) - 1


def grade(episode: Episode, work: Work) -> Grade:
    repo = episode.task.data
    outcome, why = review(episode, work.files)  # saved files count, whatever the ending
    guard, fault = work.stopped or ("", "")
    first = review(episode, work.first_pass)[0] if "diff" in (guard, *work.retries) else outcome
    cause, ending = outcome, work.ending
    if outcome == "gave_up" and ending == "answered":
        ending = "no_answer"
    if guard:
        when = "twice" if guard in work.retries else "with no turn left"
        cause, why = f"{guard}_rejected", f"the {guard} was rejected {when}: {fault}"
        if guard != "diff":
            first = outcome = "rejected"
        elif first != "gave_up":
            outcome = "blocked"
    paths = changed(repo, work.files)
    failed_call = last_write(episode, [path for path in paths if path != repo.live] or paths)
    if work.misled_at is not None and outcome == "wrong_target":
        failed_call, why = work.misled_at, f"the handoff lost which module is live, and {why}"
    return Grade(
        ending=ending,
        score=float(outcome == "approved"),
        answer=", ".join(paths) or None,
        expected=repo.live,
        measures={
            "first_pass": first,
            "outcome": outcome,
            "planner_tokens": tokens_written(episode, ["planner"]),
            "retries": work.retries,
            "questions": work.questions,
            "unclear": work.unclear,
            "out_of_turns": work.out_of_turns,
            "hard": repo.hard,
        },
        cause=ending if cause == "gave_up" and work.ending != "answered" else cause,
        explanation=f"Not approved: {why}.",
        failed_call=failed_call,
    )
