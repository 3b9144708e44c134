"""What would have saved the teams? Each variant changes one thing in a plain pattern.

    warned        the transfer tool says that documents don't travel
    no_ownership  the documents no longer say that another team owns the discounts
    carried       documents travel with a transfer
    checklist     a transfer must fill in the facts found and what is still needed
    one_owner     the front desk alone gives the final answer and saves the file
    verbatim      a subagent gets the user's words unchanged, before its supervisor's request

Each is compared, task by task, with the plain pattern of bench.py that it changes.

    python -m studies.remedies
"""

from __future__ import annotations

import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace

import bench
from bench import Agent, Tool
from kestrel_bench import Document, Episode, Reply, Task, main

__all__ = ["EXPERIMENT"]

_WARNING = (
    " Policies do not travel: the specialist will not see yours, and you will not get theirs."
)
_CHECKLIST = {
    "facts_found": "Every rule and figure found so far that the task needs.",
    "still_needed": "What is still needed.",
}
_OWNER = "The front desk alone gives the final answer and saves any file."
_REPORTER = (
    f"{_OWNER} In place of finishing the task, reply with the rules and figures that it needs."
)
_BACK_TO_OWNER = "The front desk has taken over again."
_VERBATIM = "The user's words:\n{words}\n\nThe supervisor's request:\n{request}"

_OWNERSHIP = re.compile(r" ?[^.\n]*\bMembership team\b[^.\n]*\.")

# Given an agent and the names of those who held the conversation before it, the changed agent.
_Change = Callable[[Agent, tuple[str, ...]], Agent]


def _throughout(change: _Change, agent: Agent, before: tuple[str, ...] = ()) -> Agent:
    """Change an agent, and every agent that its transfers lead to."""

    def onward(tool: Tool) -> Tool:
        def run(**arguments: str) -> str | Agent:
            result = tool.run(**arguments)
            path = (*before, agent.name)
            return _throughout(change, result, path) if isinstance(result, Agent) else result

        return replace(tool, run=run)

    changed = change(agent, before)
    return replace(changed, tools=tuple(map(onward, changed.tools)))


def _with_transfer(episode: Episode, edit: Callable[[Tool], Tool]) -> Reply:
    def change(agent: Agent, _: tuple[str, ...]) -> Agent:
        tools = (edit(tool) if tool.name == "transfer_to" else tool for tool in agent.tools)
        return replace(agent, tools=tuple(tools))

    return bench.converse(episode, _throughout(change, bench.front_desk(episode)))


def _warned(episode: Episode) -> Reply:
    return _with_transfer(episode, lambda t: replace(t, description=t.description + _WARNING))


def _no_ownership(episode: Episode) -> Reply:
    documents = tuple(map(_without_ownership, episode.suite.documents))
    episode.suite = replace(episode.suite, documents=documents)
    return bench.handoffs(episode)


def _without_ownership(doc: Document) -> Document:
    return doc if doc.name == "membership" else replace(doc, text=_OWNERSHIP.sub("", doc.text))


def _carried(episode: Episode) -> Reply:
    def change(agent: Agent, before: tuple[str, ...]) -> Agent:
        held = [d for d in episode.suite.documents if d.name in before and d.name != agent.name]
        return replace(agent, system="\n\n".join([agent.system, *map(bench.policy, held)]))

    return bench.converse(episode, _throughout(change, bench.front_desk(episode)))


def _checklist(episode: Episode) -> Reply:
    def edit(tool: Tool) -> Tool:
        def run(agent: str, **fields: str) -> str | Agent:
            return tool.run(agent=agent)  # the fields reach the next agent in the shared history

        return replace(tool, run=run, parameters={**tool.parameters, **_CHECKLIST})

    return _with_transfer(episode, edit)


def _one_owner(episode: Episode) -> Reply:
    def change(agent: Agent, before: tuple[str, ...]) -> Agent:
        if not before:
            return replace(agent, system=f"{agent.system}\n\n{_OWNER}")
        tools = tuple(tool for tool in agent.tools if tool.name != "write_file")
        return replace(agent, system=f"{agent.system}\n\n{_REPORTER}", tools=tools)

    owner = _throughout(change, bench.front_desk(episode))
    history: list[bench.Message] = []
    for turn in episode.turns():
        history.append(bench.user(turn, bench.closing(episode)))
        speaker, reply = bench.run(episode, owner, history)
        while speaker is not owner and reply.ending == "answered":
            history.append(bench.user(_BACK_TO_OWNER, bench.closing(episode)))
            speaker, reply = bench.run(episode, owner, history)
    return reply


def _verbatim(episode: Episode) -> Reply:
    supervisor = bench.supervisor(episode)

    def with_words(tool: Tool) -> Tool:
        def run(request: str) -> str | Agent:
            asking = next(call for call in reversed(episode.calls) if call.agent == supervisor.name)
            so_far = sum(message["role"] == "user" for message in asking.request["messages"])
            words = "\n\n".join(episode.task.turns[:so_far])
            return tool.run(request=_VERBATIM.format(words=words, request=request))

        return replace(tool, run=run) if tool.name.startswith("ask_") else tool

    tools = tuple(map(with_words, supervisor.tools))
    return bench.converse(episode, replace(supervisor, tools=tools))


_HANDOFF_VARIANTS = {
    "warned": _warned,
    "no_ownership": _no_ownership,
    "carried": _carried,
    "checklist": _checklist,
    "one_owner": _one_owner,
}
_PATTERNS = {
    "handoffs": bench.handoffs,
    **_HANDOFF_VARIANTS,
    "subagents": bench.subagents,
    "verbatim": _verbatim,
}


def _tasks(options: Namespace) -> Iterator[Task]:
    tasks = list(bench.tasks(Namespace(suite=options.suite, quick=False)))
    if options.quick:  # a remedy can only show where a question needs several documents
        questions = (task for task in tasks if task.round == "questions")
        tasks = sorted(questions, key=lambda task: len(task.data.docs) < 2)[:2]
    # With no such sentence to remove, that variant would be the plain pattern again.
    has_sentence = any(_without_ownership(doc) != doc for doc in options.suite.documents)
    patterns = tuple(name for name in _PATTERNS if has_sentence or name != "no_ownership")
    return (replace(task, patterns=patterns) for task in tasks)


EXPERIMENT = replace(
    bench.EXPERIMENT,
    name="remedies",
    description="Change one thing in a team pattern, and compare it with the plain pattern.",
    patterns=_PATTERNS,
    tasks=_tasks,
    baselines={**dict.fromkeys(_HANDOFF_VARIANTS, "handoffs"), "verbatim": "subagents"},
)

if __name__ == "__main__":
    sys.exit(main(EXPERIMENT))
