"""Which one change makes a team of agents more accurate? Each variant tries one.

    warned        the transfer tool warns that the next agent won't see this one's documents
    no_ownership  the documents no longer say that another team owns the discounts
    carried       the next agent also gets the earlier agents' documents
    checklist     a transfer must fill in the facts found and what is still needed
    one_owner     the front desk alone gives the final answer and saves the file
    verbatim      a subagent gets the user's words unchanged, before its supervisor's request
    asked_last_*  any of the five is asked for its ANSWER line only once it has replied

Each is compared, task by task, with its plain pattern: the one in bench.py that it changes.

    python -m studies.remedies
"""

import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import bench
from bench import Agent, Tool
from kestrel_bench import Document, Episode, Reply, Task, main
from kestrel_bench.core.text import listed
from kestrel_bench.reports.parts import Part, Plot, Records, render, table
from kestrel_bench.reports.summary import summarise
from studies.shared import described, formatted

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

# Takes an agent and the names of those who had the conversation before it. Returns it changed.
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
        speaker, reply = bench.put(episode, owner, history, turn)
        while speaker is not owner and reply.ending == "answered":
            # To repeat the request for an answer here would be a second change.
            history.append(bench.user(_BACK_TO_OWNER))
            speaker, reply = bench.run(episode, owner, history, *bench.user_tools(episode))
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


def _ask_last(
    episode: Episode, agent: Agent, history: list[bench.Message], *turn: str
) -> tuple[Agent, Reply]:
    """Like `bench.put`, but ask for the ANSWER line only after the reply, of whoever gave it."""
    history.append(bench.user(*turn))
    agent, work = bench.run(episode, agent, history, *bench.user_tools(episode))
    if work.ending != "answered":  # the plain pattern gets no second try either
        return agent, work
    episode.allow(episode.calls_left + 1)  # the extra call doesn't count against the limit
    agent, reply = bench.put(episode, agent, history)
    # The router keeps one reply a turn, so it must hold the working, as in the plain pattern.
    return agent, replace(reply, content=f"{work.content}\n\n{reply.content}")


def _asked_last(first: Callable[[Episode], Agent], episode: Episode) -> Reply:
    return bench.converse(episode, first(episode), _ask_last)


_ASKED_LAST: dict[str, Callable[[Episode], Reply]] = {
    "asked_last_single": partial(_asked_last, bench.generalist),
    "asked_last_skills": partial(_asked_last, bench.learner),
    "asked_last_subagents": partial(_asked_last, bench.supervisor),
    "asked_last_handoffs": partial(_asked_last, bench.front_desk),
    "asked_last_router": partial(bench.router, put=_ask_last),
}
for _name, _variant in _ASKED_LAST.items():
    _base = _name.removeprefix("asked_last_")
    _variant.__doc__ = f"Like {_base}, but asked for its ANSWER line only once it has replied."
_HANDOFF_VARIANTS = {
    "warned": _warned,
    "no_ownership": _no_ownership,
    "carried": _carried,
    "checklist": _checklist,
    "one_owner": _one_owner,
}
_BOTH_ROUNDS: dict[str, Callable[[Episode], Reply]] = {
    "handoffs": bench.handoffs,
    **_HANDOFF_VARIANTS,
    "subagents": bench.subagents,
    "verbatim": _verbatim,
}
# The coding round asks for no ANSWER line, so there `asked_last` would be the plain pattern again.
_PLAIN = {n: play for n, play in bench.PATTERNS.items() if f"asked_last_{n}" in _ASKED_LAST}
_PATTERNS = _BOTH_ROUNDS | _PLAIN | _ASKED_LAST


def _tasks(options: Namespace) -> Iterator[Task]:
    tasks = list(bench.tasks(Namespace(suite=options.suite, quick=False)))
    if options.quick:  # a remedy can only show where a question needs several documents
        questions = (task for task in tasks if task.round == "questions")
        tasks = sorted(questions, key=lambda task: len(task.data.docs) < 2)[:2]
    # With no such sentence to remove, that variant would be the plain pattern again.
    has_sentence = any(_without_ownership(doc) != doc for doc in options.suite.documents)
    for task in tasks:
        names = _PATTERNS if task.round == "questions" else _BOTH_ROUNDS
        yield replace(task, patterns=tuple(n for n in names if has_sentence or n != "no_ownership"))


def _describe(folder: Path, _: Records) -> Iterator[Part]:
    summary, plain = summarise(folder), EXPERIMENT.baselines
    rows = {row.pattern: row for row in summary.rows if row.round == "questions" and row.scored}
    pairs = {name: (rows[name], rows[plain[name]]) for name in rows if plain.get(name) in rows}
    if not pairs:
        return
    gaps = {pair.a: pair.difference for pair in summary.comparisons if pair.established}
    effects = {name: "better" if gap > 0 else "worse" for name, gap in gaps.items()}
    found = [f"{name} is {effect} than {plain[name]}" for name, effect in effects.items()]
    yield (
        f"On the questions, by more than luck would explain, {listed(found)}."
        if found
        else "No variant is shown to do better or worse on the questions than its plain pattern."
    )
    bars = {
        side: {name: pair[place].accuracy for name, pair in pairs.items()}
        for place, side in enumerate(("variant", "plain pattern"))
    }
    yield Plot("remedies.png", "Each variant beside its plain pattern", {"Right answers": bars})
    yield table(
        {
            "Variant": name,
            "Correct": f"{own.correct}/{own.scored}",
            "Plain pattern": f"{base.pattern}, {base.correct}/{base.scored}",
            "Shown to be": effects.get(name),
            "Tokens": formatted(own.avg_tokens, ",.0f"),
            "Plain tokens": formatted(base.avg_tokens, ",.0f"),
        }
        for name, (own, base) in pairs.items()
    )


EXPERIMENT = replace(
    bench.EXPERIMENT,
    name="remedies",
    description="Does changing one thing in a team of agents get more questions right?",
    patterns=described(_PATTERNS, __doc__),
    tasks=_tasks,
    baselines={
        **dict.fromkeys(_HANDOFF_VARIANTS, "handoffs"),
        "verbatim": "subagents",
        **{name: name.removeprefix("asked_last_") for name in _ASKED_LAST},
    },
    report=partial(render, _describe, quotes_nothing=True),
)

if __name__ == "__main__":
    sys.exit(main(EXPERIMENT))
