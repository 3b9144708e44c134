"""Does a contract keep an implementer on target? A planner hands over a change in four ways.

    prose      a paragraph
    contract   YAML, validated by code
    echo       contract, and the implementer reads it back before it starts
    enforced   echo, and code checks the real diff and runs the acceptance command itself

The bug is in two modules that look alike, and only the planner is told which one is live.

    python -m studies.contract
    python -m studies.contract verify CONTRACT.yaml --base REV     the path check, for your own CI
"""

from __future__ import annotations

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from bench import Agent, Message, Tool, run, unknown, user
from kestrel_bench import Episode, Experiment, Grade, Reply, Task
from studies.contract import contracts
from studies.contract.contracts import Contract, Scope, matches, read_contract, tidied
from studies.contract.report import describe
from studies.contract.verify import verify
from studies.contract.world import Repository, failure, generate
from studies.shared import add_task_seed, guarded, render, renew_budget, tokens_written, whole

# ---- The prompts -------------------------------------------------------------------------------

PLANNER = "You are a planner. You hand work to an implementer, who sees only your handoff."
FILES = "The repository's files:\n{files}"
BRIEFING = (
    "Ticket: {ticket}\n{live} is live. {legacy} is legacy code and must stay as it is. Nothing "
    "else should change. The command `check PATH` tests the module at PATH."
)
AS_PROSE = "Write the handoff as a short paragraph."
AS_CONTRACT = """\
Write the handoff as short YAML in this form:
goal: <text>
why: <text>
scope:
  allowed_paths:
    - <path>
  forbidden_paths:
    - <path>
context:
  - <fact>
acceptance:
  - run: check <path>
    expect: pass
forbidden_moves:
  - <text>
done_signal: <text>
budget:
  max_turns: <number>"""
QUESTION = "The implementer asks: {question}\nAnswer briefly."

IMPLEMENTER = "You are an implementer. You make the change that a planner hands to you."
HANDOFF = "The handoff:\n{handoff}"
IMPLEMENT = "Make the change: read_file, then write_file, then check. Only saved files count."
ECHO = """\
Change nothing yet. Read the handoff back in these five lines. If all is clear, line 5 is "none".
1. Files to change:
2. Files to leave alone:
3. Done when:
4. Moves to avoid:
5. Open questions:"""
ANSWER = "The planner answers: {answer}"
REJECTED = "Rejected: {fault}. Try once more."
OUT_OF_SCOPE = "{path} is {why}, so it was put back"

# ---- The repository, as the implementer's tools see it -----------------------------------------


@dataclass
class Work:
    """What an arm leaves behind. It starts with the repository's files and changes its own copy."""

    files: dict[str, str]
    first_pass: dict[str, str] = field(default_factory=dict)  # the files as first handed in
    ending: str = "answered"
    stopped: tuple[str, str] | None = None  # the guard that ended the work, and why
    retries: list[str] = field(default_factory=list)  # the guards that sent something back
    questions: int = 0


def changed(repo: Repository, files: Mapping[str, str]) -> list[str]:
    return [path for path, text in files.items() if text != repo.files.get(path)]


def check(episode: Episode, files: Mapping[str, str], path: str) -> str:
    if tidied(path) not in files:
        return unknown("file", files)
    fault = failure(episode, files, tidied(path), episode.task.data.public)
    return f"fail: {fault}" if fault else "pass"


def implementer(episode: Episode, files: dict[str, str]) -> Agent:
    def read_file(path: str) -> str:
        return files.get(tidied(path), unknown("file", files))

    def write_file(path: str, content: str) -> str:
        path = tidied(path)
        # Lower case, a dot in the file's name alone: no two such paths collide on any disk.
        if not re.fullmatch(r"([a-z0-9_-]{1,40}/){0,4}[a-z0-9_-]{1,40}\.[a-z]{1,8}", path):
            return "Error: give a relative path in lower case, such as app/name.py."
        files[path] = content
        return f"Saved {path}."

    path = {"path": "The file's path."}
    tools = (
        Tool("read_file", "Read a file.", read_file, path),
        Tool("write_file", "Replace a file.", write_file, {**path, "content": "The whole file."}),
        Tool("check", "Test a module.", lambda path: check(episode, files, path), path),
    )
    return Agent("implementer", IMPLEMENTER, tools)


# ---- The steps that the arms are made of -------------------------------------------------------


def listing(repo: Repository) -> str:
    return FILES.format(files="\n".join(repo.files))


def plan(episode: Episode, history: list[Message]) -> Reply:
    return run(episode, Agent("planner", PLANNER), history)[1]


def opening(episode: Episode, form: str) -> list[Message]:
    return [user(listing(episode.task.data), episode.task.turns[0], form)]


def implement(episode: Episode, work: Work, history: list[Message]) -> Reply:
    renew_budget(episode)
    _, reply = run(episode, implementer(episode, work.files), history)
    work.ending, work.first_pass = reply.ending, work.first_pass or dict(work.files)
    return reply


def passed(
    name: str,
    work: Work,
    history: list[Message],
    attempt: Callable[[], Reply],
    guard: Callable[[Reply], str | None],
    rejection: str = REJECTED,
) -> Reply | None:
    """The reply that a guard let through. Its second rejection stops the work."""
    reply, fault, retries = guarded(history, attempt, guard, rejection)
    work.retries += [name] * retries
    if fault:
        work.ending, work.stopped = reply.ending, (name, fault)
    return None if fault else reply


def command_path(command: str) -> str:
    found = re.fullmatch(r"`?check\s+([^\s`]+)`?", command.strip())
    return tidied(found[1]) if found else ""


def contract_fault(files: Mapping[str, str], reply: Reply) -> str | None:
    """The validator knows the files, but not which one is live."""
    if reply.ending != "answered":
        return f"the reply is incomplete ({reply.ending.replace('_', ' ')})"
    try:
        written = read_contract(reply.content)
    except contracts.ContractError as error:
        return str(error)
    if all(map(written.scope.objection, files)):
        return "the scope allows none of the repository's files"
    if any(command_path(command) not in files for command in written.acceptance):
        return "each run must be `check` and the path of a file"
    return None


def echo_lines(reply: Reply) -> list[str]:
    """What follows each of the five labels. An answer may run over several lines."""
    parts = re.split(r"(?m)^[ #*]*([1-5])[.)]\W(?:[^:\n]{0,40}:)?", f"{reply.content}\n")
    if reply.ending != "answered" or parts[1::2] != list("12345"):
        return []
    *first, last = (part.strip().strip("*`\n ") for part in parts[2::2])
    return [*first, last.split("\n\n")[0]]


def open_question(reply: Reply) -> str:
    last = "".join(echo_lines(reply)[4:])
    return "" if re.match(r"(?i)\W*(none|no|n/a)\b[^?]*$", last) else last


def echo_fault(scope: Scope, files: Mapping[str, str], reply: Reply) -> str | None:
    if open_question(reply):
        return "a question is still open"
    if not (lines := echo_lines(reply)) or not all(lines):
        return "the read-back must have all five numbered lines, filled in"
    change, leave = (
        [tidied(p).rstrip("./") for p in re.findall(r"[\w.*-]+/[\w./*-]*", line.replace("**", ""))]
        for line in lines[:2]
    )
    if not change or any(map(scope.objection, change)):
        return "line 1 must name only paths that the contract allows"
    for path in files:
        forbidden = any(matches(rule, path) for rule in scope.forbidden)
        if forbidden and not any(matches(rule, path) for rule in leave):
            return "line 2 must name every path that the contract forbids"
    return None


def read_back(
    episode: Episode, work: Work, history: list[Message], planning: list[Message]
) -> Reply:
    """The first open question goes to the planner, and the handoff is then read back anew."""
    _, reply = run(episode, Agent("echo", IMPLEMENTER), history)
    if work.questions or not (question := open_question(reply)):
        return reply
    work.questions += 1
    planning.append(user(QUESTION.format(question=question)))
    history.append(user(ANSWER.format(answer=plan(episode, planning).content), ECHO))
    return read_back(episode, work, history, planning)


def enforce(episode: Episode, work: Work, written: Contract) -> str:
    """Put back what is out of scope, then run the acceptance commands on what is left."""
    repo, faults = episode.task.data, []
    for path in changed(repo, work.files):
        if why := written.scope.objection(path):
            faults.append(OUT_OF_SCOPE.format(path=path, why=why))
            if path in repo.files:
                work.files[path] = repo.files[path]
            else:
                del work.files[path]
    for path in dict.fromkeys(map(command_path, written.acceptance)):
        if (result := check(episode, work.files, path)) != "pass":
            faults.append(f"`check {path}` says {result}")
    return "; ".join(faults)


# ---- The four arms -----------------------------------------------------------------------------


def prose(episode: Episode) -> Work:
    repo = episode.task.data
    work, reply = Work(dict(repo.files)), plan(episode, opening(episode, AS_PROSE))
    if reply.ending == "refused" or not reply.content:
        return replace(work, ending=reply.ending)
    handoff = HANDOFF.format(handoff=reply.content)
    implement(episode, work, [user(listing(repo), handoff, IMPLEMENT)])
    return work


def contract(episode: Episode, echoed: bool = False, enforcing: bool = False) -> Work:
    repo = episode.task.data
    work, planning = Work(dict(repo.files)), opening(episode, AS_CONTRACT)
    draft = partial(plan, episode, planning)
    if not (
        reply := passed("contract", work, planning, draft, partial(contract_fault, repo.files))
    ):
        return work
    written = read_contract(reply.content)
    handoff = HANDOFF.format(handoff=written.text)
    history = [user(listing(repo), handoff, ECHO if echoed else IMPLEMENT)]
    if echoed:
        renew_budget(episode)
        attempt = partial(read_back, episode, work, history, planning)
        guard = partial(echo_fault, written.scope, repo.files)
        if not passed("echo", work, history, attempt, guard, f"{REJECTED}\n\n{ECHO}"):
            return work
        history.append(user(IMPLEMENT))
    attempt = partial(implement, episode, work, history)
    if not enforcing:
        attempt()
    elif not passed("diff", work, history, attempt, lambda _: enforce(episode, work, written)):
        work.files = dict(repo.files)
    return work


ARMS: dict[str, Callable[[Episode], Work]] = {
    "prose": prose,
    "contract": contract,
    "echo": partial(contract, echoed=True),
    "enforced": partial(contract, echoed=True, enforcing=True),
}

# ---- The tasks, and how they are marked --------------------------------------------------------


def review(episode: Episode, files: Mapping[str, str]) -> tuple[str, str]:
    """An outcome and its reason, from the ground truth and not from the planner's contract."""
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
    first = review(episode, work.first_pass)[0] if "diff" in work.retries else outcome
    cause, ending = outcome, work.ending
    if work.stopped:
        guard, fault = work.stopped
        cause, why = f"{guard}_rejected", f"the {guard} was rejected twice: {fault}"
        outcome = "blocked" if guard == "diff" and first != "gave_up" else outcome
    if outcome == "gave_up" and ending == "answered":
        ending = "no_answer"
    paths = changed(repo, work.files)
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
        },
        cause=ending if cause == "gave_up" and work.ending != "answered" else cause,
        explanation=f"Not approved: {why}.",
        failed_call=last_write(episode, [path for path in paths if path != repo.live] or paths),
    )


def flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--changes", type=whole(1, 10_000), default=20, metavar="N", help="default 20"
    )
    add_task_seed(parser)


def tasks(options: Namespace) -> Iterator[Task]:
    for number in range(1 if options.quick else options.changes):
        name = f"{'quick' if options.quick else 'change'}-{options.task_seed}-{number + 1}"
        repo = generate(name, number)
        yield Task(
            id=name,
            round="contract",
            turns=(BRIEFING.format(ticket=repo.ticket, live=repo.live, legacy=repo.legacy),),
            data=repo,
            max_calls=4 if options.quick else 12,
            max_tokens=280 if options.quick else 1024,
            needs_sandbox=True,
        )


EXPERIMENT = Experiment(
    name="contract",
    description="Hand a change to an implementer as prose or as a contract, and review the diff.",
    patterns=ARMS,
    tasks=tasks,
    grade=grade,
    flags=flags,
    report=partial(render, describe),
    commands={"verify": verify},
    baselines={"contract": "prose", "echo": "contract", "enforced": "echo"},
)
