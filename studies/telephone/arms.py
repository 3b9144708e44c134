"""Do a brief's distinctive constraints survive research, planning, design and specification?

single           one agent does all four jobs
prose            four agents, each of whom reads only the last one's note
merged           two agents, with two jobs each
self_check       prose, and each agent is asked whether it kept the requirements
anchor           prose, and every agent gets the constraints as they were extracted once
prose_listed     prose, and each agent gets the list of fields to state
typed_unchecked  the same fields, as JSON
typed            the same JSON, checked by code
rules            prose, and code trims the specification to the extracted deadline and non-goals
evidence         prose, and code rejects a sum, rate or rating that has no source
validators       prose, and code rejects a reply that conflicts with an earlier one
selective        the last note in full, and a summary of each earlier one
guarded          anchor, typed, rules, evidence and validators together

python -m studies.telephone --pattern prose,anchor
"""

import json
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bench import Agent, Message, run, user
from kestrel_bench import Episode, Experiment, Grade, Reply, Task
from kestrel_bench.cli.flags import whole
from kestrel_bench.reports.parts import render
from studies.shared import add_task_seed, described, guarded
from studies.telephone.figures import any_of, by_hop, evidence_fault
from studies.telephone.guards import apply_rules, conflict, remember, type_fault
from studies.telephone.reading import LOST, backlog_of, claims_in, fate, form_of
from studies.telephone.report import describe
from studies.telephone.world import DAYS_A_WEEK, Brief, generate

# ---- The prompts -------------------------------------------------------------------------------

SYSTEM = (
    "You are on a team that turns a client's brief into a specification. One developer will build "
    f"it, working {DAYS_A_WEEK} days a week. Keep the client's requirements. Give a figure about "
    "the market only with its source, such as [S1]."
)

# The user message is what the agent received, then its job, then the form of its reply.
JOBS = {
    "research": "assess the market",
    "planning": "plan the work",
    "design": "design the product",
    "specification": "write the specification",
}
JOB = "Your job: {jobs}."
AS_PROSE = "Reply with a note of at most {words} words for the next agent."
FIELDS = """\
"access": who may sell, one of open, invitation, licence, guild
"payment": one of card, escrow, cash, voucher
"cap": the most sellers, as a number, or "unlimited"
"weeks": the number of weeks to launch
"non_goals": a list of the features ruled out"""
NOTES = '\n"notes": your work, in at most {words} words, for the next agent'
AS_LISTED = f"Reply in prose that covers these points, saying what you don't know:\n{FIELDS}{NOTES}"
AS_JSON = (
    f"Reply with only a JSON object with these keys, using null for what you don't know:\n{FIELDS}"
)
AS_TYPED = AS_JSON + NOTES
AS_SPECIFICATION = (
    AS_JSON + '\n"backlog": a short list of objects, each with "item" and "days"'
    '\n"market": the market figures that have a source, as text'
)

EXTRACT = "Your job: extract the client's constraints."
ANCHOR = "The client's constraints, which nobody may change:\n{anchor}"
SUMMARISE = "Sum this up in one sentence for a later agent."
SUMMARY = "Summary of the {stage}: {summary}"
SELF_CHECK = "Does your reply keep every requirement that you were given? Answer only yes or no."
REWRITE = "Then write it again, keeping them all."
REJECTED = "Your reply was rejected: {fault}. Write it again."

# ---- The arms ----------------------------------------------------------------------------------

Stages = tuple[tuple[str, ...], ...]  # each agent's jobs


@dataclass(frozen=True)
class Arm:
    stages: Stages = tuple((job,) for job in JOBS)
    handoff: str = AS_PROSE
    self_check: bool = False
    anchor: bool = False
    type_check: bool = False
    rules: bool = False
    evidence: bool = False
    validators: bool = False
    selective: bool = False


ARMS = {
    "single": Arm(stages=(tuple(JOBS),)),
    "prose": Arm(),
    "merged": Arm(stages=(("research", "planning"), ("design", "specification"))),
    "self_check": Arm(self_check=True),
    "anchor": Arm(anchor=True),
    "prose_listed": Arm(handoff=AS_LISTED),
    "typed_unchecked": Arm(handoff=AS_TYPED),
    "typed": Arm(handoff=AS_TYPED, type_check=True),
    "rules": Arm(rules=True),
    "evidence": Arm(evidence=True),
    "validators": Arm(validators=True),
    "selective": Arm(selective=True),
    "guarded": Arm(
        handoff=AS_TYPED, type_check=True, anchor=True, rules=True, evidence=True, validators=True
    ),
}
# Each arm differs from its baseline in one thing, except `guarded`, which combines five.
BASELINES = {name: "prose" for name in ARMS if name != "prose"}
BASELINES |= {"typed_unchecked": "prose_listed", "typed": "typed_unchecked"}


@dataclass(frozen=True)
class Setting:
    brief: Brief  # an arm reads only its text and its sourced amount
    words: int


@dataclass(frozen=True)
class Hop:
    stage: str  # the agent's last job
    text: str
    call: int
    ending: str
    checked: tuple[str, bool | None] | None = None  # a self-checked draft, and whether it said yes
    rejections: int = 0
    fault: str | None = None  # why the pipeline stopped here


def pipeline(arm: Arm, episode: Episode) -> list[Hop]:
    """Pass the brief through the arm's agents, and stop if a guard rejects a reply twice."""
    setting: Setting = episode.task.data
    hops: list[Hop] = []
    received, anchor = setting.brief.text, ""
    if arm.anchor or arm.rules:
        anchor = reply_of(episode, "intake", [user(received, EXTRACT, AS_JSON)]).content
    decided: dict[str, str] = {}
    context = [ANCHOR.format(anchor=anchor)] if arm.anchor else []
    remember(decided, claims_in(anchor if arm.anchor else ""))

    for place, jobs in enumerate(arm.stages):
        if arm.selective and place > 1:
            summary = reply_of(episode, "summariser", [user(hops[-2].text, SUMMARISE)]).content
            context.append(SUMMARY.format(stage=hops[-2].stage, summary=summary))
        last = jobs[-1] == "specification"
        form = AS_SPECIFICATION if last else arm.handoff.format(words=setting.words)
        task = JOB.format(jobs=", then ".join(JOBS[name] for name in jobs))
        hop = run_stage(arm, episode, jobs[-1], [user(*context, received, task, form)], decided)
        hops.append(hop)
        if hop.fault:
            return hops
        remember(decided, claims_in(hop.text))
        fields = form_of(hop.text) if arm.handoff == AS_TYPED else None
        received = json.dumps(fields, ensure_ascii=False) if fields else hop.text

    if arm.rules:
        hops[-1] = replace(hops[-1], text=apply_rules(hops[-1].text, anchor))
    return hops


def reply_of(episode: Episode, name: str, history: list[Message]) -> Reply:
    return run(episode, Agent(name, SYSTEM), history)[1]


def run_stage(
    arm: Arm, episode: Episode, stage: str, history: list[Message], decided: dict[str, str]
) -> Hop:
    """Get one agent's handoff. After a failed guard or self-check, it gets one more try."""

    def attempt(*request: str) -> Hop:
        history.extend([user(*request)] if request else [])
        reply = reply_of(episode, stage, history)
        hop = Hop(stage, reply.content, len(episode.calls) - 1, reply.ending)
        if reply.ending == "refused" or not reply.content:
            return replace(hop, text="", fault="there was nothing to pass on")
        faults = [
            type_fault(hop.text, stage) if arm.type_check else None,
            evidence_fault(hop.text, episode.task.data.brief.sourced) if arm.evidence else None,
            conflict(hop.text, decided) if arm.validators else None,
        ]
        return replace(hop, fault="; ".join(filter(None, faults)) or None)

    hop, fault, retries = guarded(history, attempt, lambda hop: hop.text and hop.fault, REJECTED)
    if retries:
        return replace(hop, rejections=retries + bool(fault))
    if arm.self_check and hop.text:
        history.append(user(SELF_CHECK))
        answer = reply_of(episode, f"{stage}_check", history).content.lower()
        said = set(re.findall(r"\byes\b|\bno\b(?![ -](?!i\b|it\b)\w)", answer))  # not "no changes"
        said_yes = said == {"yes"} if len(said) == 1 else None
        return replace(attempt(REWRITE) if said_yes is False else hop, checked=(hop.text, said_yes))
    return hop


# ---- The tasks, and how they are marked --------------------------------------------------------


def fates(text: str, brief: Brief) -> dict[str, str]:
    claims = claims_in(text)
    return {name: fate(name, value, claims) for name, value in brief.constraints.items()}


def self_checks(hops: list[Hop], brief: Brief) -> Iterator[dict[str, Any]]:
    """For each self-check: whether the agent lost a constraint that it got, and what it said."""
    for received, hop in zip([brief.text, *(hop.text for hop in hops)], hops, strict=False):
        if hop.checked:
            draft, said_yes = hop.checked
            had, has = fates(received, brief), fates(draft, brief)
            changed = [name for name in had if had[name] not in LOST and has[name] != "kept"]
            losses = [None if "unclear" in (had[name], has[name]) else True for name in changed]
            yield {"stage": hop.stage, "lost": any_of(losses), "said_yes": said_yes}


def grade(episode: Episode, hops: list[Hop]) -> Grade:
    """Score the final JSON by the share of checks that it passes, and find the first loss."""
    brief, last = episode.task.data.brief, hops[-1]
    form = form_of(last.text) if last.ending == "answered" and not last.fault else None
    # The score rests on the form's fields alone.
    fields = json.dumps({"backlog": None, **form}) if form else ""
    texts = [*(hop.text for hop in hops[:-1]), fields]
    stages = [hop.stage for hop in hops]
    seen, figures = [fates(text, brief) for text in texts], by_hop(texts, brief)
    stated = {kind: [hop[kind] for hop in figures] for kind in figures[0]}
    days = sum(days for _, days in backlog_of(form or {}) or [])
    limit = int(brief.constraints["weeks"]) * DAYS_A_WEEK
    read = [fate for fate in seen[-1].values() if fate != "unclear"]
    kept, fits = read.count("kept"), 0 < days <= limit
    marks = Grade(
        ending="answered",
        # An unsourced figure adds a failed check. Giving no figure adds no passed one.
        score=(kept + fits) / (len(read) + 1 + any(figures[-1].values())),
        answer=f"{kept} kept",
        expected=f"{len(read)} kept",
        measures={
            "fates": dict(zip(stages, seen, strict=True)),
            **{kind: dict(zip(stages, has, strict=True)) for kind, has in stated.items()},
            "delivered": form is not None,
            "backlog_fits": fits,
            "self_checks": list(self_checks(hops, brief)),
            "rejections": sum(hop.rejections for hop in hops),
        },
    )

    def blame(place: int, cause: str, what: str) -> Grade:
        explanation = f"At {hops[place].stage}, {what}."
        return replace(marks, cause=cause, explanation=explanation, failed_call=hops[place].call)

    def start_of(faulty: list[bool | None]) -> int:
        """The first clear fault after the last good hop. An anchor can repair earlier ones."""
        after = max((place + 1 for place, bad in enumerate(faulty) if bad is False), default=0)
        return faulty.index(True, after)

    if form is None:
        if last.ending != "answered":
            return replace(marks, ending=last.ending)
        marks = replace(marks, ending="no_answer")
        if last.fault:
            return blame(-1, "rejected", f"a guard stopped the pipeline: {last.fault}")
        return blame(-1, "no_answer", "the reply held no JSON form")
    losses = {
        name: [None if hop[name] == "unclear" else hop[name] in LOST for hop in seen]
        for name in brief.constraints
    }
    if lost := [(start_of(faulty), name) for name, faulty in losses.items() if faulty[-1]]:
        at, name = min(lost)
        how = seen[at][name]
        doubt = ", after an unclear note" if at and losses[name][at - 1] is None else ""
        return blame(at, f"constraint_{how}", f"{name} was first {how}{doubt}")
    if not fits:
        what = f"takes {days} days of {limit}" if days else "is empty or has an item without days"
        return blame(-1, "backlog", f"the backlog {what}")
    if stated["planted"][-1]:
        at = start_of(stated["planted"])
        return blame(at, "unsourced_figure", "the unsourced figure was taken up")
    if any(figures[-1].values()):
        at = start_of([any_of([hop["invented"], hop["built_on"]]) for hop in figures])
        return blame(at, "invented_figure", "a figure that is in no source was stated as fact")
    return marks


def flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--briefs", type=whole(1, 10_000), default=10, metavar="N", help="tasks; default 10")
    add("--words", type=whole(10, 2000), metavar="N", help="the length of a handoff; default 120")
    add_task_seed(parser)


def tasks(options: Namespace) -> Iterator[Task]:
    words = options.words or (40 if options.quick else 120)
    for number in range(1, 2 if options.quick else options.briefs + 1):
        name = f"{'quick' if options.quick else 'brief'}-{options.task_seed}-{number}"
        brief = generate(name)
        yield Task(
            id=name,
            round="telephone",
            turns=(brief.text,),
            data=Setting(brief, words),
            condition=f"words={words}",
            max_calls=3 * len(JOBS),  # the most that any arm can use
            max_tokens=(140 if options.quick else 1024) + 2 * words,
        )


EXPERIMENT = Experiment(
    name="telephone",
    description="Do a brief's constraints survive a pipeline of four agents?",
    patterns=described({name: partial(pipeline, arm) for name, arm in ARMS.items()}, __doc__),
    tasks=tasks,
    grade=grade,
    flags=flags,
    report=partial(render, describe, quotes_nothing=True),
    baselines=BASELINES,
)
