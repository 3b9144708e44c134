"""Does exact state survive a chain of agents? Five kinds of handoff carry the same ledger.

    verbatim     each agent copies what it got
    structured   each agent writes the ledger as JSON
    summary      each agent writes a short note
    validated    structured, and a schema check at each boundary stops the chain on a loss
    store        the orchestrator keeps the extractor's JSON, and a relay sees only its slice

Hop 0 is the extractor, and each relay is one more. The score is the share of accounts that reach
the final agent with their exact balance and status.

    python -m studies.ledger --records 12 --hops 3
"""

from __future__ import annotations

import json
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from typing import Any

from bench import Agent, Tool, run, user
from kestrel_bench import Episode, Experiment, Grade, Reply, Task
from studies import shared
from studies.ledger.report import describe
from studies.ledger.world import STATUSES, Account, fates, generate, statement
from studies.shared import read_json, read_number, renew_budget, tokens_written, whole

# ---- The prompts -------------------------------------------------------------------------------

SYSTEM = "You are one agent in a chain that carries a ledger of accounts."

# An extractor's or relay's turn is what it received, then PASS_ON with the arm's discipline.
PASS_ON = "Pass these accounts on. The next agent sees only your reply. {discipline}"
VERBATIM = "Reproduce everything above word for word, and leave nothing out."
STRUCTURED = 'Reply with a JSON array: one object an account, with "id", "balance" and "status".'
SUMMARY = "Write a short note in plain language that sums them up."
REVIEW = "These accounts are your part of the ledger. Say in one line which need attention."

QUESTIONS = (
    "Answer from the accounts above. End your reply with a JSON object that has these keys:\n"
    '"total": the sum of all balances\n'
    '"active_total": the sum of the active accounts\' balances\n'
    '"frozen_count": the number of frozen accounts'
)
USE_TOOL = "Call add for each sum."
ADD = "Add numbers exactly."
ADD_NUMBERS = "The numbers, separated by spaces."
ADD_ERROR = "Error: give only numbers, separated by spaces."

# ---- The chain ---------------------------------------------------------------------------------


@dataclass(frozen=True)
class Ledger:
    accounts: tuple[Account, ...]  # for the grader: the arms know only how many there are
    hops: int
    fallback: bool


@dataclass(frozen=True)
class Hop:
    state: str  # the ledger as it stands after this hop
    call: int
    ending: str
    alarm: str | None  # why the chain stopped here


@dataclass
class Chain:
    hops: list[Hop] = field(default_factory=list)
    answers: dict[str, Reply] = field(default_factory=dict)  # "in_head" and "with_tool"

    def add(self, episode: Episode, reply: Reply, state: str, alarm: str | None = None) -> bool:
        """Note a hop, and say whether the chain goes on. A reply that was cut off does."""
        if reply.ending == "refused" or not reply.content:
            state, alarm = "", f"there was nothing to pass on ({reply.ending.replace('_', ' ')})"
        self.hops.append(Hop(state, len(episode.calls) - 1, reply.ending, alarm))
        return alarm is None


def carrier(hop: int) -> Agent:
    return Agent(f"relay_{hop}", SYSTEM, model="second") if hop else Agent("extractor", SYSTEM)


def call(episode: Episode, agent: Agent, *paragraphs: str) -> Reply:
    """One agent's reply. In every arm, a refusal or an empty reply goes to the other model."""
    _, reply = run(episode, agent, [user(*paragraphs)])
    can_fall_back = episode.has_second_model and episode.task.data.fallback
    if can_fall_back and reply.ending in ("refused", "empty"):
        other = "main" if agent.model == "second" else "second"
        stand_in = replace(agent, name=f"{agent.name}_fallback", model=other)
        _, reply = run(episode, stand_in, [user(*paragraphs)])
    return reply


def relay(episode: Episode, discipline: str, checked: bool = False) -> Chain:
    chain, text = Chain(), episode.task.turns[0]
    for hop in range(episode.task.data.hops + 1):
        reply = call(episode, carrier(hop), text, PASS_ON.format(discipline=discipline))
        alarm = schema_fault(reply.content, len(episode.task.data.accounts)) if checked else None
        if not chain.add(episode, reply, text := reply.content, alarm):
            return chain
    return question(episode, chain)


def question(episode: Episode, chain: Chain) -> Chain:
    """The final agent is asked twice over the same state, so that only the tool differs."""
    state, tool = chain.hops[-1].state, Tool("add", ADD, add, {"numbers": ADD_NUMBERS})
    renew_budget(episode)
    chain.answers["in_head"] = call(episode, Agent("final", SYSTEM), state, QUESTIONS)
    renew_budget(episode)
    with_tool = Agent("final_with_tool", SYSTEM, (tool,))
    chain.answers["with_tool"] = call(episode, with_tool, state, QUESTIONS, USE_TOOL)
    return chain


def add(numbers: str) -> str:
    number = r"-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
    found = [read_number(text) for text in re.findall(number, numbers.replace("$", ""))]
    if not found or None in found or re.sub(rf"{number}|[\s,;+\[\]]", "", numbers.replace("$", "")):
        return ADD_ERROR
    return f"{sum(filter(None, found), Decimal()):.2f}"


def rows_of(text: str) -> list[Any] | None:
    """The JSON array in a reply, which may be wrapped as in {"accounts": [...]}."""
    value = read_json(text)
    options = value.values() if isinstance(value, dict) else [value]
    return next((option for option in options if isinstance(option, list) and option), None)


def schema_fault(text: str, count: int) -> str | None:
    """The schema knows the ledger's shape and size, and none of its values."""
    if (rows := rows_of(text)) is None:
        return "the schema check found no JSON array of accounts"
    for number, row in enumerate(rows, 1):
        if not (
            isinstance(row, dict)
            and re.fullmatch(r"AC-\d{4}", str(row.get("id")))
            and read_number(row.get("balance")) is not None
            and str(row.get("status")).lower() in STATUSES
        ):
            return f"the schema check found no valid id, balance and status in record {number}"
    if not len(rows) == len(ids := {row["id"] for row in rows}) == count:
        return f"the schema check found {len(ids)} accounts in {len(rows)} records, not {count}"
    return None


# ---- The five arms -----------------------------------------------------------------------------


def store(episode: Episode) -> Chain:
    """Only the extractor writes the ledger. A relay returns a decision, which can't change it."""
    chain, hops = Chain(), episode.task.data.hops
    reply = call(episode, carrier(0), episode.task.turns[0], PASS_ON.format(discipline=STRUCTURED))
    rows = rows_of(reply.content) or []
    state = json.dumps(rows)
    if not chain.add(episode, reply, state, None if rows else "there was no JSON array to store"):
        return chain
    for hop in range(1, hops + 1):
        reply = call(episode, carrier(hop), json.dumps(rows[hop - 1 :: hops]), REVIEW)
        if not chain.add(episode, reply, state):
            return chain
    return question(episode, chain)


ARMS: dict[str, Callable[[Episode], Chain]] = {
    "verbatim": partial(relay, discipline=VERBATIM),
    "structured": partial(relay, discipline=STRUCTURED),
    "summary": partial(relay, discipline=SUMMARY),
    "validated": partial(relay, discipline=STRUCTURED, checked=True),
    "store": store,
}

# ---- The tasks, and how they are marked --------------------------------------------------------


def true_answers(accounts: tuple[Account, ...]) -> dict[str, Decimal]:
    return {
        "total": sum((a.balance for a in accounts), Decimal()),
        "active_total": sum((a.balance for a in accounts if a.status == "active"), Decimal()),
        "frozen_count": Decimal(sum(a.status == "frozen" for a in accounts)),
    }


def share_answered(reply: Reply | None, accounts: tuple[Account, ...]) -> float:
    given = read_json(reply.content) if reply and reply.ending == "answered" else None
    if not isinstance(given, dict):
        return 0.0
    right = [
        (number := read_number(given.get(key))) is not None and abs(number - value) * 200 < 1
        for key, value in true_answers(accounts).items()
    ]
    return sum(right) / len(right)


def grade(episode: Episode, chain: Chain) -> Grade:
    accounts, last = episode.task.data.accounts, chain.hops[-1]
    seen = [fates(hop.state, accounts) for hop in chain.hops]
    intact = [list(fate.values()).count("intact") for fate in seen]
    arrived = 0 if last.alarm else intact[-1]
    looked_normal = not last.alarm and all(c.reply.ending == "answered" for c in episode.calls)
    carriers = [c.agent for c in episode.calls[: last.call + 1]]
    marks = Grade(
        ending="answered",
        score=arrived / len(accounts),
        answer=arrived,
        expected=len(accounts),
        measures={
            "records": len(accounts),
            "arrived": arrived,
            "intact": intact + [0] * (episode.task.data.hops + 1 - len(intact)),
            "handoff_tokens": tokens_written(episode, carriers),
            "in_head": share_answered(chain.answers.get("in_head"), accounts),
            "with_tool": share_answered(chain.answers.get("with_tool"), accounts),
            "empty_success": looked_normal and arrived == 0,
            "stopped_at": len(chain.hops) - 1 if last.alarm else None,
            "fallbacks": sum(c.agent.endswith("_fallback") for c in episode.calls),
        },
    )
    if arrived == len(accounts):
        return marks
    if last.alarm:
        at, cause, what = len(seen) - 1, "stopped", f"the chain stopped: {last.alarm}"
    else:
        lost = [name for name, fate in seen[-1].items() if fate != "intact"]
        # An account that a later hop still has right was not lost here, only worded unusually.
        at, name = min((hop_of_loss(seen, name), name) for name in lost)
        cause = "empty_success" if marks.measures["empty_success"] else f"record_{seen[at][name]}"
        what = f"{name} was {seen[at][name]}; {arrived} of {len(accounts)} accounts arrived intact"
    hop = chain.hops[at]
    return replace(
        marks,
        ending="no_answer" if hop.alarm and hop.ending == "answered" else hop.ending,
        cause=cause if hop.ending == "answered" else hop.ending,
        explanation=f"At hop {at} ({episode.calls[hop.call].agent}), {what}.",
        failed_call=hop.call,
    )


def hop_of_loss(seen: list[dict[str, str]], name: str) -> int:
    return max((hop + 1 for hop, fate in enumerate(seen) if fate[name] == "intact"), default=0)


def flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--records", type=whole(3, 200), metavar="N", help="accounts; default 12, then 20")
    add("--hops", type=whole(1, 50), metavar="N", help="relays; default 3, then 5")
    add("--ledgers", type=whole(1, 10_000), default=10, metavar="N", help="a condition; default 10")
    add("--no-fallback", action="store_true", help="don't take a refusal to the other model")
    shared.add_task_seed(parser)


def tasks(options: Namespace) -> Iterator[Task]:
    sizes = [(3, 1)] if options.quick else [(12, 3), (20, 5)]
    if options.records or options.hops:
        sizes = [(options.records or sizes[0][0], options.hops or sizes[0][1])]
    for records, hops in sizes:
        for number in range(1, 2 if options.quick else options.ledgers + 1):
            name = f"{'quick' if options.quick else 'ledger'}-{options.task_seed}-{number}"
            accounts = generate(f"{name} {records}", records)
            yield Task(
                id=name,
                round="ledger",
                turns=(statement(accounts),),
                data=Ledger(accounts, hops, not options.no_fallback),
                condition=f"records={records} hops={hops}" + " no-fallback" * options.no_fallback,
                max_calls=max(2 * (hops + 1), 4 if options.quick else 8),
                max_tokens=(20 if options.quick else 1024) + 60 * records,
            )


EXPERIMENT = Experiment(
    name="ledger",
    description="Carry a ledger along a chain of agents, and count the accounts that arrive.",
    patterns=ARMS,
    tasks=tasks,
    grade=grade,
    flags=flags,
    report=partial(shared.render, describe),
    second_model=True,
)
