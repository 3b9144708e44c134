"""Does a contract keep an implementer on target? Each arm adds one thing to the one above it.

    prose          the planner describes the change in a paragraph
    prose_listed   the paragraph must cover the contract's fields
    yaml           the same fields are written as YAML
    contract       code also validates the YAML
    echo           the implementer also reads the contract back before it starts
    scoped         code also checks the real diff against it
    tested         code also runs the acceptance commands
    enforced       code also holds the implementer to the budget

The bug is in two modules that look alike, and only the planner is told which one is live.

    python -m studies.contract
    python -m studies.contract verify CONTRACT.yaml --base REV     the path check, for your own CI
"""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise

from bench import Agent, Message, Tool, run, unknown, user
from kestrel_bench import Episode, Experiment, Reply, Task
from kestrel_bench.cli.flags import whole
from kestrel_bench.reports.parts import render
from studies.contract.contracts import Contract, ContractError, read_contract, tidied
from studies.contract.echo import Echo, read_echo
from studies.contract.marking import Work, changed, grade
from studies.contract.report import describe
from studies.contract.verify import verify
from studies.contract.world import Repository, failure, generate
from studies.shared import add_task_seed, described, guarded, renew_budget

# ---- The prompts -------------------------------------------------------------------------------

PLANNER = "You are a planner. You hand work to an implementer, who sees only your handoff."
FILES = "The repository's files:\n{files}"
BRIEFING = (
    "Ticket: {ticket}\n{live} is live. {legacy} is legacy code and must stay as it is. Nothing "
    "else should change. The command `check PATH` tests the module at PATH against the ticket, "
    "and says pass or fail. Each read, write or check takes the implementer a turn."
)
AS_PROSE = "Write the handoff as a short paragraph."
AS_LISTED = (
    f"{AS_PROSE} Cover the goal, why, the allowed paths, the forbidden paths, context, the check "
    "to run and its expected result, forbidden moves, the done signal, and the most turns to take."
)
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
IMPLEMENT = (
    "Make the change: read_file, then write_file, then check. Only saved files count. If it is "
    "beyond you, leave the files as they were and say so."
)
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


def check(episode: Episode, files: Mapping[str, str], path: str) -> str:
    """The implementer's `check` tool: run the public cases on one module."""
    if tidied(path) not in files:
        return unknown("file", files)
    fault = failure(episode, files, tidied(path), episode.task.data.public)
    return f"fail: {fault}" if fault else "pass"


def implementer(episode: Episode, files: dict[str, str]) -> Agent:
    def read_file(path: str) -> str:
        return files.get(tidied(path), unknown("file", files))

    def write_file(path: str, content: str) -> str:
        path = tidied(path)
        # Only lower case, and no dot in a folder's name, so that no two paths collide on a disk.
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


def planner_request(episode: Episode, form: str) -> list[Message]:
    return [user(listing(episode.task.data), episode.task.turns[0], form)]


def implement(episode: Episode, work: Work, history: list[Message]) -> Reply:
    """Let the implementer edit `work.files`, and note how it ended."""
    episode.allow(min(episode.task.max_calls, work.turns_left))
    calls_before = len(episode.calls)
    _, reply = run(episode, implementer(episode, work.files), history)
    work.turns_left -= len(episode.calls) - calls_before
    work.ending, work.first_pass = reply.ending, work.first_pass or dict(work.files)
    work.out_of_turns = reply.ending == "step_limit" and not work.turns_left
    return reply


def command_path(command: str) -> str:
    found = re.fullmatch(r"""`?check\s+["']?([^\s`"']+)["']?`?""", command.strip())
    return tidied(found[1]) if found else ""


def contract_fault(files: Mapping[str, str], reply: Reply) -> str | None:
    """Why the planner's contract is invalid, or None. Which module is live isn't checked."""
    if reply.ending != "answered":
        return f"the reply is incomplete ({reply.ending.replace('_', ' ')})"
    try:
        written = read_contract(reply.content)
    except ContractError as error:
        return str(error)
    if all(map(written.scope.objection, files)):
        return "the scope allows none of the repository's files (a forbidden path wins)"
    if any(command_path(command) not in files for command, _ in written.acceptance):
        return "each run must be `check` and the path of a file"
    return None


def read_back(
    episode: Episode, work: Work, written: Contract, history: list[Message], planning: list[Message]
) -> bool:
    """Whether the implementer restates the contract rightly. It may ask one question first."""

    def echo(reply: Reply) -> Echo:
        text = reply.content if reply.ending == "answered" else ""
        return read_echo(text, written.scope, episode.task.data.files)

    def restate() -> Reply:
        _, reply = run(episode, Agent("echo", IMPLEMENTER), history)
        if work.questions or not (question := echo(reply).question):
            return reply
        work.questions += 1
        planning.append(user(QUESTION.format(question=question)))
        history.append(user(ANSWER.format(answer=plan(episode, planning).content), ECHO))
        return restate()

    renew_budget(episode)
    rejection = f"{REJECTED}\n\n{ECHO}"
    reply, fault, retries = guarded(history, restate, lambda reply: echo(reply).fault, rejection)
    work.unclear += ["echo"] * echo(reply).unclear
    return work.passes("echo", reply, fault, retries)


def enforce(episode: Episode, work: Work, written: Contract, testing: bool, _: Reply) -> str:
    """Put back what is out of scope, then run the acceptance commands on what is left."""
    repo, faults = episode.task.data, []
    for path in changed(repo, work.files):
        if why := written.scope.objection(path):
            faults.append(OUT_OF_SCOPE.format(path=path, why=why))
            if path in repo.files:
                work.files[path] = repo.files[path]
            else:
                del work.files[path]
    for command, expect in dict.fromkeys(written.acceptance if testing else ()):
        path = command_path(command)
        if expect and not (result := check(episode, work.files, path)).startswith(expect):
            faults.append(f"`check {path}` should {expect}, but says {result}")
    return "; ".join(faults)


# ---- The arms ----------------------------------------------------------------------------------


def prose(episode: Episode, form: str = AS_PROSE) -> Work:
    """Hand the planner's reply to the implementer, with no check."""
    repo = episode.task.data
    work, reply = Work(dict(repo.files)), plan(episode, planner_request(episode, form))
    if reply.ending == "refused" or not reply.content:
        return replace(work, ending=reply.ending)
    if not any(path.split("/")[1] in reply.content.lower() for path in (repo.live, repo.legacy)):
        work.misled_at = 0
    handoff = HANDOFF.format(handoff=reply.content)
    implement(episode, work, [user(listing(repo), handoff, IMPLEMENT)])
    return work


def contract(episode: Episode, guards: tuple[str, ...] = ()) -> Work:
    """Validate the planner's contract, then have it implemented under the named guards."""
    repo = episode.task.data
    work, planning = Work(dict(repo.files)), planner_request(episode, AS_CONTRACT)
    draft = partial(plan, episode, planning)
    reply, fault, retries = guarded(planning, draft, partial(contract_fault, repo.files), REJECTED)
    if not work.passes("contract", reply, fault, retries):
        return work
    written = read_contract(reply.content)
    if written.scope.objection(repo.live):
        work.misled_at = len(episode.calls) - 1
    handoff = HANDOFF.format(handoff=written.text)
    history = [user(listing(repo), handoff, ECHO if "echo" in guards else IMPLEMENT)]
    if "echo" in guards:
        if not read_back(episode, work, written, history, planning):
            return work
        history.append(user(IMPLEMENT))
    if "budget" in guards:
        work.turns_left = written.max_turns
    attempt = partial(implement, episode, work, history)
    if "scope" not in guards:
        attempt()
        return work
    if (testing := "acceptance" in guards) and not all(expect for _, expect in written.acceptance):
        work.unclear.append("acceptance")
    guard = partial(enforce, episode, work, written, testing)
    tries = guarded(history, attempt, guard, REJECTED, lambda used: used < 1 and work.turns_left)
    if not work.passes("diff", *tries):
        work.files, work.out_of_turns = dict(repo.files), not work.turns_left
    return work


ARMS: dict[str, Callable[[Episode], Work]] = {
    "prose": prose,
    "prose_listed": partial(prose, form=AS_LISTED),
    "yaml": partial(prose, form=AS_CONTRACT),
    "contract": contract,
    "echo": partial(contract, guards=("echo",)),
    "scoped": partial(contract, guards=("echo", "scope")),
    "tested": partial(contract, guards=("echo", "scope", "acceptance")),
    "enforced": partial(contract, guards=("echo", "scope", "acceptance", "budget")),
}

# ---- The tasks ---------------------------------------------------------------------------------


def flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--changes", type=whole(1, 10_000), default=20, metavar="N", help="tasks; default 20"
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
            max_calls=12,
            max_tokens=1024,
            needs_sandbox=True,
        )


EXPERIMENT = Experiment(
    name="contract",
    description="Does a written contract keep a coding agent on target, better than a paragraph?",
    patterns=described(ARMS, __doc__),
    tasks=tasks,
    grade=grade,
    flags=flags,
    report=partial(render, describe, quotes_nothing=True),
    commands={"verify": verify},
    baselines={arm: before for before, arm in pairwise(ARMS)},
)
