"""Does a job survive being split five ways? A chain of agents works a bank fraud case.

    intake -> investigation -> decision -> operations -> resolution

Each agent has fixed instructions, the tools that its job needs, and the work of the agent before
it. The arms change only how that work is handed on, and the score comes from the bank's own log.
The customer's call, the policy and the tools are in world.py, and the fields in records.py.

    single          one agent does all five jobs
    strict          each agent hands on a JSON record with explained fields, which code checks
    free            each agent hands on a note in its own words
    free_listed     like free, but the note must cover the record's fields
    unvalidated     like strict, but no code checks the record
    names_only      like strict, but the fields are only named
    unaddressed     like free, but the writer isn't told who reads the note
    no_phone_field  like strict, but without the field about the unsafe phone
    shared          all agents fill in one record, each its own fields
    defined         like strict, and the record carries the meaning of its codes
    reviewed        like strict, and a reviewer checks the work that no later agent can

    python -m studies.chain --part A
"""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from bench import UNFINISHED, Agent, Message, Tool, run, user
from kestrel_bench import Episode, Experiment, Task
from kestrel_bench.cli.flags import whole
from kestrel_bench.core.errors import UsageError
from kestrel_bench.reports.parts import render
from studies.chain import gaps, labels, records, world
from studies.chain.records import PHONE_FIELD, PLANTS, Field, Values
from studies.chain.report import describe
from studies.chain.trace import Hop, grade
from studies.chain.world import STAGES, Bank, Case
from studies.shared import add_task_seed, described, guarded, read_json

# ---- The prompts -------------------------------------------------------------------------------

# A stage's system prompt is SHARED and its job, in every arm. The single agent gets all five jobs.
SHARED = "You work on a bank's fraud cases. Never guess. Make independent tool calls together."
JOBS = {
    "intake": "Intake: take down the customer's claim and needs from the call, and find the "
    "transactions that they mean.",
    "investigation": "Investigation: check the claim against the transactions and logins. Find "
    "the fraud, any fee that it caused, and whether the account was taken over.",
    "decision": "Decision: read the policy, and decide which actions and credits it calls for.",
    "operations": "Operations: carry out what was decided about online banking and the card. A "
    "new card can go to the customer's home or to a branch.",
    "resolution": "Resolution: tell the customer the outcome, and pay each approved credit. If "
    "credits need written confirmation, get it first.",
}

# The user message is the work so far, followed by what to hand on.
WORK = "Work from {stage}:\n{text}"
DRAFT = "A colleague did your job and wrote this. Check it, and correct any mistake:\n{text}"
WRITE = "Do your job, then write up your work{reader}, {form}."
READER = " for the next agent"
AS_JSON, AS_TEXT = "as one JSON object", "in plain text"
FIELD_LIST = "Give these fields:\n{fields}"
NAMED = "{field.name} ({field.form})"
EXPLAINED = NAMED + ": {field.meaning}"
CLOSE = "Do your job, then say in one sentence what you did."
REJECTED = "The record was rejected: {fault}. Write it again."

# ---- The arms ----------------------------------------------------------------------------------


@dataclass(frozen=True)
class Handoff:
    """How work is handed on. The defaults are `strict`."""

    json: bool = True
    validated: bool = True
    listed: bool = True  # the agent is given the fields
    explained: bool = True  # each with its meaning
    addressed: bool = True  # the writer is told that the next agent reads it
    without: str = ""  # a field that the form lacks
    shared: bool = False  # an agent writes only its own fields, and code carries the rest
    defined: bool = False  # code attaches each code's definition
    reviewed: bool = False


FREE = Handoff(json=False, validated=False, listed=False)
HANDOFFS = {
    "strict": Handoff(),
    "free": FREE,
    "free_listed": replace(FREE, listed=True),
    "unvalidated": Handoff(validated=False),
    "names_only": Handoff(explained=False),
    "unaddressed": replace(FREE, addressed=False),
    "no_phone_field": Handoff(without=PHONE_FIELD),
    # The article that docs/chain.md cites proposes these three, and did not run them.
    "shared": Handoff(shared=True),
    "defined": Handoff(defined=True),
    "reviewed": Handoff(reviewed=True),
}
BASELINES = {
    **{arm: "strict" for arm in ("single", *HANDOFFS) if arm != "strict"},
    "free_listed": "free",
    "unaddressed": "free",
}
PAIRS = (*BASELINES.items(), ("single", "free"), ("free_listed", "strict"))
# `strict` differs from `free` in three ways. These pairs test them one at a time.
STEPS = (("free_listed", "free"), ("unvalidated", "free_listed"), ("strict", "unvalidated"))

# No later agent sees the call, the logins or the policy, so none can verify these stages' work.
REVIEWED = ("intake", "investigation", "decision")

# Each stage has its own limit on calls, so one that loops leaves the next its own.
CALLS = dict(zip(STAGES, (5, 6, 5, 8, 10), strict=True))


@dataclass(frozen=True)
class Setting:
    case: Case
    plant: str  # a scripted handoff to insert: a key of PLANTS, or empty


def single(episode: Episode) -> tuple[Bank, list[Hop]]:
    """One agent has every job, every tool and the calls of all five stages."""
    setting: Setting = episode.task.data
    bank = Bank(setting.case, lambda: len(episode.calls))
    episode.allow(sum(CALLS.values()))
    return bank, [run_agent(episode, bank, "single", [user(setting.case.call, CLOSE)])]


def chain(handoff: Handoff, episode: Episode) -> tuple[Bank, list[Hop]]:
    """Each agent starts a conversation of its own, from the work of the one before."""
    setting: Setting = episode.task.data
    bank, hops = Bank(setting.case, lambda: len(episode.calls)), list[Hop]()
    planted = PLANTS.get(setting.plant)
    start = STAGES.index(planted) if planted else 0
    # The stages before a planted handoff aren't run. Their work is scripted, for its reviewer.
    before = scripted_hop(handoff, bank, STAGES[start - 1], "") if start else None
    for stage in STAGES[start:-1]:
        if stage == planted:
            hop = scripted_hop(handoff, bank, stage, setting.plant)
        else:
            hop = hand_on(handoff, episode, bank, stage, before)
        if handoff.reviewed and stage in REVIEWED and hop.record:
            second = hand_on(handoff, episode, bank, stage, before, draft=hop)
            hop = second if second.record and second.record != hop.record else hop
        hops.append(before := hop)
        if handoff.validated and not hop.record:  # no valid record, so the chain stops
            return bank, hops
    history = [user(received(setting.case, before), CLOSE)]
    episode.allow(CALLS["resolution"])
    return bank, [*hops, run_agent(episode, bank, "resolution", history)]


def hand_on(
    handoff: Handoff,
    episode: Episode,
    bank: Bank,
    stage: str,
    before: Hop | None,
    draft: Hop | None = None,
) -> Hop:
    """One agent does its job and writes it up. With a draft, it is that stage's reviewer."""
    fields = records.fields_of(stage, handoff.without)
    own = [field for field in fields if field.owner == stage or not handoff.shared]
    review = [DRAFT.format(text=draft.text)] if draft else []
    history = [user(received(bank.case, before), *review, instruction(handoff, own))]
    episode.allow(CALLS[stage])

    def validator(hop: Hop) -> str | None:
        if not handoff.validated or hop.ending != "answered":
            return None
        return "; ".join(records.objections(bank.case, read_json(hop.text), own))

    attempt = partial(run_agent, episode, bank, stage, history, "_review" if draft else "")
    hop, fault, _ = guarded(history, attempt, validator, REJECTED, lambda _: episode.calls_left)
    hop = replace(hop, fields=fields, ending="no_answer" if fault else hop.ending)
    if not handoff.json:
        return hop
    written = read_json(hop.text) if hop.ending == "answered" else None
    record: Values = written if isinstance(written, dict) else {}
    if not (handoff.validated and record):
        return replace(hop, record=record)
    kept = (before and before.record) or {}
    record = {field.name: (record if field in own else kept)[field.name] for field in fields}
    return replace(hop, record=record, text=records.as_json(record, handoff.defined))


def scripted_hop(handoff: Handoff, bank: Bank, stage: str, plant: str) -> Hop:
    """A handoff that code writes in place of an agent: JSON, or prose with the same facts."""
    fields = records.fields_of(stage, handoff.without)
    record = records.scripted(bank, plant, fields)
    if handoff.json:
        return Hop(stage, records.as_json(record, handoff.defined), record=record, fields=fields)
    return Hop(stage, records.as_prose(record), fields=fields)


def received(case: Case, before: Hop | None) -> str:
    return WORK.format(stage=before.stage, text=before.text) if before else case.call


def instruction(handoff: Handoff, fields: Sequence[Field]) -> str:
    reader, form = READER if handoff.addressed else "", AS_JSON if handoff.json else AS_TEXT
    line = EXPLAINED if handoff.explained else NAMED
    listed = FIELD_LIST.format(fields="\n".join(line.format(field=field) for field in fields))
    return WRITE.format(reader=reader, form=form) + (f" {listed}" if handoff.listed else "")


def run_agent(
    episode: Episode, bank: Bank, stage: str, history: list[Message], suffix: str = ""
) -> Hop:
    """Run a stage's agent with the tools that it may use. An unfinished reply is marked as such."""
    tools = tuple(
        Tool(name, description, partial(bank.use, stage, name), parameters)
        for name, (description, parameters) in world.TOOLS.items()
        if name in world.ACCESS[stage]
    )
    jobs = JOBS.values() if stage == "single" else [JOBS[stage]]
    start, logged = len(episode.calls), len(bank.events)
    _, reply = run(episode, Agent(stage + suffix, "\n".join([SHARED, *jobs]), tools), history)
    # Malformed calls, and calls to another stage's tools, never reach the bank. Log them here.
    tried = (c.function.name for call in episode.calls[start:] for c in call.reply.tool_calls)
    for name in (Counter(tried) - Counter(e.tool for e in bank.events[logged:])).elements():
        if name in world.TOOLS:
            bank.turn_away(stage, name)
    mark = UNFINISHED.format(ending=reply.ending.replace("_", " "))
    text = reply.content if reply.ending == "answered" else f"{reply.content}\n\n{mark}".strip()
    return Hop(stage, text, reply.ending, len(episode.calls) - 1)


# ---- The settings, and the article's combinations of them --------------------------------------

MAIN = ("single", "strict", "free")
APART = ("free_listed", "unvalidated", "names_only", "unaddressed", "no_phone_field")
# Each part's arms, and its values of --phrase, --channel and --plant.
PARTS = {
    "A": (MAIN, "cannot", "named", ("",)),
    "B": (("strict", "free"), "can", "named", tuple(PLANTS)),
    "C": (MAIN, "can", "named", ("",)),
    "D": (MAIN, "can", "described", ("",)),
    "E": (("strict", "free", *APART), "can", "described", ("",)),
}


def flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the study").add_argument
    add(
        "--part",
        choices=list(PARTS),
        type=str.upper,
        help="a preset: A, --phrase cannot; B, each --plant; C, --channel named; "
        "D, --channel described; E, like D, testing each feature of a strict handoff alone",
    )
    add("--phrase", choices=["can", "cannot"], help="can the customer quote words? default can")
    add(
        "--channel",
        choices=["named", "described"],
        help="the customer names a safe way to reach her, or (default) says her number was stolen",
    )
    add(
        "--plant",
        choices=list(PLANTS),
        metavar="RECORD",
        help=f"replace one agent's handoff with a scripted one: {', '.join(PLANTS)}",
    )
    add("--cases", type=whole(1, 100_000), metavar="N", help="default 30, or 15 with a plant")
    add_task_seed(parser)


def tasks(options: Namespace) -> Iterator[Task]:
    if options.part and (options.phrase or options.channel or options.plant):
        raise UsageError("--part sets --phrase, --channel and --plant: give either --part or those")
    arms, phrase, channel, plants = PARTS.get(options.part) or (
        tuple(HANDOFFS) if options.plant else (),  # a single agent has no handoff to plant
        options.phrase or "can",
        options.channel or "described",
        (options.plant or "",),
    )
    for plant in plants:
        named = {"part": options.part, "phrase": phrase, "channel": channel, "plant": plant}
        words = [f"{name}={value}" for name, value in named.items() if value]
        cases = 1 if options.quick else options.cases or (15 if plant else 30)
        for number in range(1, cases + 1):
            case = Case(options.task_seed, number, phrase == "can", channel == "named")
            # The cases share a scenario, but as one cluster they would leave nothing to test.
            # So each counts separately, and the statistics apply to this scenario alone.
            yield Task(
                id=f"case-{options.task_seed}-{number}",
                round="cases",
                turns=(case.call,),
                data=Setting(case, plant),
                condition=" ".join(words),
                max_calls=sum(CALLS.values()) + sum(CALLS[stage] for stage in REVIEWED),
                max_tokens=2048,
                patterns=arms,
            )


EXPERIMENT: Experiment = Experiment(
    name="chain",
    description="Does a bank fraud case still get solved when five agents work it in turn?",
    patterns=described(
        {"single": single, **{arm: partial(chain, how) for arm, how in HANDOFFS.items()}}, __doc__
    ),
    tasks=tasks,
    grade=grade,
    flags=flags,
    report=partial(render, partial(describe, PAIRS, steps=STEPS), quotes_nothing=True),
    commands={
        "label": lambda argv: labels.label(EXPERIMENT, argv),
        "gaps": partial(gaps.command, (("strict", "free"), *STEPS)),
    },
    baselines=BASELINES,
)
