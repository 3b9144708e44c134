"""Does exact state survive a chain of agents? Five kinds of handoff carry the same ledger.

    verbatim     each agent copies what it got
    structured   each agent writes the ledger as JSON
    summary      each agent writes a short note
    validated    like structured, but code checks each handoff's format and allows one retry
    store        code keeps the extractor's JSON, and a relay sees only a part of it

An extractor (hop 0) reads the statement, and each relay passes it one hop further. The score is the
share of accounts whose exact balance and status the final agent gives back in JSON.

    python -m studies.ledger --records 12 --hops 3
"""

import json
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from itertools import product
from statistics import fmean

from bench import Agent, Message, Tool, run, user
from kestrel_bench import Episode, Experiment, Grade, Reply, Task
from kestrel_bench.cli.flags import whole
from kestrel_bench.reports.entries import grouped
from kestrel_bench.reports.parts import render
from studies.ledger.reading import fates, given_back, read_row, rows_of
from studies.ledger.report import MAIN_CARRIER, describe
from studies.ledger.world import Account, generate, statement
from studies.shared import (
    add_task_seed,
    described,
    guarded,
    read_json,
    read_number,
    renew_budget,
    tokens_written,
)

# ---- The prompts -------------------------------------------------------------------------------

SYSTEM = "You are one agent in a chain that carries a ledger of accounts."

# An extractor or relay gets the last handoff, then PASS_ON with its arm's instruction.
PASS_ON = "Pass these accounts on. The next agent sees only your reply. {instruction}"
VERBATIM = "Reproduce everything above word for word, and leave nothing out."
STRUCTURED = 'Reply with a JSON array of all the accounts, each with "id", "balance" and "status".'
SUMMARY = "Write a short note in plain language."
REVIEW = "These accounts are your part of the ledger. Say in one line which need attention."
REJECTED = "Rejected: {fault}. Try once more."

LOOK_UP = (
    "From the text above, give each of these accounts: {ids}. " + STRUCTURED + " Never guess: "
    "write null for whatever the text doesn't say."
)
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
    accounts: tuple[Account, ...]  # the arms use only how many there are, and their ids
    hops: int
    fallback: bool
    relays: str  # the model that runs the relays: "main" or "second"


@dataclass(frozen=True)
class Hop:
    state: str  # the ledger as it stands after this hop
    call: int
    ending: str
    alarm: str | None  # why the chain stopped here


@dataclass
class Chain:
    hops: list[Hop] = field(default_factory=list)
    answers: dict[str, Reply] = field(default_factory=dict)  # in_head, with_tool and accounts
    retries: int = 0

    def add(self, episode: Episode, reply: Reply, state: str, alarm: str | None = None) -> bool:
        """Add a hop, and return whether the chain goes on. A cut-off reply does not stop it."""
        if reply.ending == "refused" or not reply.content:
            state, alarm = "", f"there was nothing to pass on ({reply.ending.replace('_', ' ')})"
        self.hops.append(Hop(state, len(episode.calls) - 1, reply.ending, alarm))
        return alarm is None


def agent_at(episode: Episode, hop: int) -> Agent:
    """The extractor at hop 0, and after it a relay."""
    model = episode.task.data.relays if episode.has_second_model else "main"
    return Agent(f"relay_{hop}", SYSTEM, model=model) if hop else Agent("extractor", SYSTEM)


def reply_of(episode: Episode, agent: Agent, history: list[Message]) -> Reply:
    """One agent's reply. After a refusal or an empty reply, the other model is asked instead."""
    renew_budget(episode)
    asked = len(history)
    _, reply = run(episode, agent, history)
    can_fall_back = episode.has_second_model and episode.task.data.fallback
    if can_fall_back and reply.ending in ("refused", "empty"):
        del history[asked:]
        other = "main" if agent.model == "second" else "second"
        _, reply = run(episode, replace(agent, name=f"{agent.name}_fallback", model=other), history)
    return reply


def relay(episode: Episode, instruction: str, checked: bool = False) -> Chain:
    """Pass the ledger from agent to agent. With `checked`, each handoff must fit the schema."""
    chain, text, ledger = Chain(), episode.task.turns[0], episode.task.data

    def guard(reply: Reply) -> str | None:
        return schema_fault(reply.content, len(ledger.accounts)) if checked else None

    for hop in range(ledger.hops + 1):
        history = [user(text, PASS_ON.format(instruction=instruction))]
        attempt = partial(reply_of, episode, agent_at(episode, hop), history)
        reply, alarm, retries = guarded(history, attempt, guard, REJECTED)
        chain.retries += retries
        if not chain.add(episode, reply, text := reply.content, alarm):
            return chain
    return ask_final_agent(episode, chain)


def ask_final_agent(episode: Episode, chain: Chain) -> Chain:
    """Ask separately for the totals, the totals with an `add` tool, and the accounts."""
    state, tool = chain.hops[-1].state, Tool("add", ADD, add, {"numbers": ADD_NUMBERS})
    # Sorted, so that ids can't be matched by position to a handoff that lists only balances.
    ids = ", ".join(sorted(account.id for account in episode.task.data.accounts))
    for name, agent, request in (
        ("in_head", Agent("final", SYSTEM), [QUESTIONS]),
        ("with_tool", Agent("final_with_tool", SYSTEM, (tool,)), [QUESTIONS, USE_TOOL]),
        ("accounts", Agent("final_accounts", SYSTEM), [LOOK_UP.format(ids=ids)]),
    ):
        chain.answers[name] = reply_of(episode, agent, [user(state, *request)])
    return chain


def add(numbers: str) -> str:
    """The final agent's `add` tool. It refuses any other arithmetic."""
    number = r"-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
    found = [read_number(text) for text in re.findall(number, numbers.replace("$", ""))]
    if not found or None in found or re.sub(rf"{number}|[\s,;+\[\]]", "", numbers.replace("$", "")):
        return ADD_ERROR
    return f"{sum(filter(None, found), Decimal()):.2f}"


def schema_fault(text: str, count: int) -> str | None:
    """Why the text is not a ledger of `count` accounts, or None. Values aren't checked."""
    if not (rows := [read_row(row) for row in rows_of(text)]):
        return "the schema check found no JSON array of accounts"
    for number, row in enumerate(rows, 1):
        if None in row:
            return f"the schema check found no valid id, balance and status in record {number}"
    if not len(rows) == len(ids := {row[0] for row in rows}) == count:
        return f"the schema check found {len(ids)} accounts in {len(rows)} records, not {count}"
    return None


# ---- The five arms -----------------------------------------------------------------------------


def store(episode: Episode) -> Chain:
    """Keep the extractor's JSON in code. Each relay comments on a slice, and can't change it."""
    chain, hops = Chain(), episode.task.data.hops
    request = user(episode.task.turns[0], PASS_ON.format(instruction=STRUCTURED))
    reply = reply_of(episode, agent_at(episode, 0), [request])
    rows = rows_of(reply.content)
    state = json.dumps(rows)
    if not chain.add(episode, reply, state, None if rows else "there was no JSON array to store"):
        return chain
    for hop in range(1, hops + 1):
        request = user(json.dumps(rows[hop - 1 :: hops]), REVIEW)
        if not chain.add(episode, reply_of(episode, agent_at(episode, hop), [request]), state):
            return chain
    return ask_final_agent(episode, chain)


ARMS: dict[str, Callable[[Episode], Chain]] = {
    "verbatim": partial(relay, instruction=VERBATIM),
    "structured": partial(relay, instruction=STRUCTURED),
    "summary": partial(relay, instruction=SUMMARY),
    "validated": partial(relay, instruction=STRUCTURED, checked=True),
    "store": store,
}

# ---- The tasks, and how they are marked --------------------------------------------------------


def share_answered(reply: Reply | None, accounts: tuple[Account, ...]) -> float:
    """The share of the three totals that the reply gets right, to within half a cent."""
    given = read_json(reply.content) if reply and reply.ending == "answered" else None
    if not isinstance(given, dict):
        return 0.0
    totals = {
        "total": sum(a.balance for a in accounts),
        "active_total": sum(a.balance for a in accounts if a.status == "active"),
        "frozen_count": sum(a.status == "frozen" for a in accounts),
    }
    return fmean(
        (number := read_number(given.get(key))) is not None and abs(number - total) * 200 < 1
        for key, total in totals.items()
    )


def grade(episode: Episode, chain: Chain) -> Grade:
    ledger, last = episode.task.data, chain.hops[-1]
    accounts, seen = ledger.accounts, [fates(hop.state, ledger.accounts) for hop in chain.hops]
    arrived = set() if last.alarm else given_back(chain.answers["accounts"].content, accounts)
    lost = {name for name, fate in seen[-1].items() if fate in ("changed", "dropped")}
    looked_normal = not last.alarm and all(c.reply.ending == "answered" for c in episode.calls)
    empty_success = looked_normal and not arrived and len(lost) == len(accounts)
    carriers = [c.agent for c in episode.calls[: last.call + 1]]

    def by_hop(fate: str) -> list[int]:
        counts = [list(hop.values()).count(fate) for hop in seen]
        return counts + [0] * (ledger.hops + 1 - len(counts))

    marks = Grade(
        ending="answered",
        score=len(arrived) / len(accounts),
        answer=len(arrived),
        expected=len(accounts),
        measures={
            "records": len(accounts),
            "arrived": len(arrived),
            "intact": by_hop("intact"),
            "unclear": by_hop("unclear"),
            "losses": list(losses(seen)),
            "guessed": len(arrived & lost),
            "carrier": agent_at(episode, 1).model,
            "handoff_tokens": tokens_written(episode, carriers),
            "in_head": share_answered(chain.answers.get("in_head"), accounts),
            "with_tool": share_answered(chain.answers.get("with_tool"), accounts),
            "empty_success": empty_success,
            "stopped_at": len(chain.hops) - 1 if last.alarm else None,
            "fallbacks": sum(c.agent.endswith("_fallback") for c in episode.calls),
            "retries": chain.retries,
        },
    )
    if len(arrived) == len(accounts):
        return marks
    if last.alarm:
        at, cause, what = len(seen) - 1, "stopped", f"the chain stopped: {last.alarm}"
    else:
        at, cause, what = first_loss(seen, [a.id for a in accounts if a.id not in arrived])
        cause = "empty_success" if empty_success else cause
        what += f"; {len(arrived)} of {len(accounts)} accounts were delivered"
    final = Hop("", len(episode.calls) - 1, episode.calls[-1].reply.ending, None)
    hop = [*chain.hops, final][at]
    return replace(
        marks,
        ending="no_answer" if hop.alarm and hop.ending == "answered" else hop.ending,
        cause=cause if hop.ending == "answered" else hop.ending,
        explanation=f"At hop {at} ({episode.calls[hop.call].agent}), {what}.",
        failed_call=hop.call,
    )


def losses(seen: list[dict[str, str]]) -> Iterator[dict[str, object]]:
    """The accounts that became changed, dropped or unclear at each hop."""
    for hop, now in enumerate(seen):
        new = (n for n in now if now[n] != "intact" and (not hop or now[n] != seen[hop - 1][n]))
        for fate, names in grouped(new, now.__getitem__).items():
            yield {"hop": hop, "fate": fate, "accounts": names}


def first_loss(seen: list[dict[str, str]], missing: list[str]) -> tuple[int, str, str]:
    """The hop, cause and description of the first loss. The final agent is one more hop."""
    found = []  # each starts with a rank, so that a sure loss is preferred to a doubtful one
    for name in missing:
        # An account that a later hop still has right was not lost before it.
        at = max((hop + 1 for hop, fate in enumerate(seen) if fate[name] == "intact"), default=0)
        sure = [hop for hop in range(at, len(seen)) if seen[hop][name] != "unclear"]
        if sure:
            fate, doubt = seen[sure[0]][name], ", here or earlier" * (sure[0] > at)
            found.append((0, sure[0], f"record_{fate}", f"{name} was {fate}{doubt}"))
        elif at == len(seen):
            found.append((1, at, "record_misread", f"{name} came intact but was not given back"))
        else:
            found.append((2, at, "unclear", f"{name} became unclear, and was lost here or later"))
    return min(found)[1:]


def flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--records", type=whole(3, 200), metavar="N", help="accounts; default 12, then 20")
    add("--hops", type=whole(1, 50), metavar="N", help="relays; default 3, then 5")
    add("--ledgers", type=whole(1, 10_000), default=10, metavar="N", help="per size; default 10")
    add("--no-fallback", action="store_true", help="don't retry a refusal on the other model")
    add("--both-carriers", action="store_true", help="also run the relays on the main model")
    add_task_seed(parser)


def tasks(options: Namespace) -> Iterator[Task]:
    sizes = [(3, 1)] if options.quick else [(12, 3), (20, 5)]
    if options.records or options.hops:
        sizes = [(options.records or sizes[0][0], options.hops or sizes[0][1])]
    carriers = ("second", "main") if options.both_carriers else ("second",)
    for (records, hops), relays in product(sizes, carriers):
        condition = f"records={records} hops={hops}" + " no-fallback" * options.no_fallback
        for number in range(1, 2 if options.quick else options.ledgers + 1):
            name = f"{'quick' if options.quick else 'ledger'}-{options.task_seed}-{number}"
            accounts = generate(f"{name} {records}", records)
            yield Task(
                id=name,
                round="ledger",
                turns=(statement(accounts),),
                data=Ledger(accounts, hops, not options.no_fallback, relays),
                condition=condition + MAIN_CARRIER * (relays == "main"),
                max_calls=max(2 * (hops + 1), 4 if options.quick else 8),
                max_tokens=(20 if options.quick else 1024) + 60 * records,
            )


EXPERIMENT = Experiment(
    name="ledger",
    description="Does an exact list of accounts survive being passed along a chain of agents?",
    patterns=described(ARMS, __doc__),
    tasks=tasks,
    grade=grade,
    flags=flags,
    report=partial(render, describe, quotes_nothing=True),
    baselines={"structured": "verbatim"}
    | dict.fromkeys(("summary", "validated", "store"), "structured"),
    second_model=True,
)
