"""Do a brief's distinctive constraints survive research, planning, design and specification?

single       one agent does all four jobs
prose        four agents, each of whom reads only the last one's note
merged       two agents, with two jobs each
self_check   prose, and each agent is asked whether it kept the requirements
anchor       prose, and every agent gets the constraints as they were extracted once
typed        the handoffs are typed fields, checked by code
rules        prose, and code trims the specification to the extracted deadline and non-goals
evidence     prose, and code rejects a market figure that has no source
validators   prose, and code rejects a reply that conflicts with an earlier one
selective    the last note in full, and a summary of each earlier one
guarded      anchor, typed, rules, evidence and validators together

python -m studies.telephone --pattern prose,anchor
"""

from __future__ import annotations

import json
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import Any

from bench import Agent, Message, run, user
from kestrel_bench import Episode, Experiment, Grade, Reply, Task
from studies.shared import add_task_seed, guarded, read_number, render, whole
from studies.telephone import world as briefs
from studies.telephone.report import describe
from studies.telephone.world import CHOICES, DAYS_A_WEEK, FEATURES, Brief, claims_in, form_of

# ---- The prompts -------------------------------------------------------------------------------

SYSTEM = (
    "You are on a team that turns a client's brief into a specification. One developer will build "
    f"it, working {DAYS_A_WEEK} days a week. Keep the client's requirements. Give a figure about "
    "the market only with its source, such as [S1]."
)

# A turn is what the agent received, then its job, then the form of its reply.
JOBS = {
    "research": "assess the market",
    "planning": "plan the work",
    "design": "design the product",
    "specification": "write the specification",
}
JOB = "Your job: {jobs}."
AS_PROSE = "Reply with a note of at most {words} words for the next agent."
AS_JSON = """\
Reply with only a JSON object with these keys, using null for what you don't know:
"access": who may sell, one of open, invitation, licence, guild
"payment": one of card, escrow, cash, voucher
"cap": the most sellers, as a number, or "unlimited"
"weeks": the number of weeks to launch
"non_goals": a list of the features ruled out"""
AS_TYPED = AS_JSON + '\n"notes": your work, in at most {words} words, for the next agent'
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
    self_check: bool = False
    anchor: bool = False
    typed: bool = False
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
    "typed": Arm(typed=True),
    "rules": Arm(rules=True),
    "evidence": Arm(evidence=True),
    "validators": Arm(validators=True),
    "selective": Arm(selective=True),
    "guarded": Arm(anchor=True, typed=True, rules=True, evidence=True, validators=True),
}


@dataclass(frozen=True)
class Job:
    brief: Brief  # an arm reads only its text and sources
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
    job: Job = episode.task.data
    hops: list[Hop] = []
    received, anchor = job.brief.text, ""
    if arm.anchor or arm.rules:
        anchor = say(episode, "intake", [user(received, EXTRACT, AS_JSON)]).content
    decided: dict[str, str] = {}
    context = [ANCHOR.format(anchor=anchor)] if arm.anchor else []
    remember(decided, claims_in(anchor if arm.anchor else ""))

    for place, jobs in enumerate(arm.stages):
        if arm.selective and place > 1:
            summary = say(episode, "summariser", [user(hops[-2].text, SUMMARISE)]).content
            context.append(SUMMARY.format(stage=hops[-2].stage, summary=summary))
        form = AS_TYPED if arm.typed else AS_PROSE
        form = AS_SPECIFICATION if jobs[-1] == "specification" else form.format(words=job.words)
        task = JOB.format(jobs=", then ".join(JOBS[name] for name in jobs))
        hop = work(arm, episode, jobs[-1], [user(*context, received, task, form)], decided)
        hops.append(hop)
        if hop.fault:
            return hops
        remember(decided, claims_in(hop.text))
        received = json.dumps(form_of(hop.text), ensure_ascii=False) if arm.typed else hop.text

    if arm.rules:
        hops[-1] = replace(hops[-1], text=apply_rules(hops[-1].text, anchor))
    return hops


def say(episode: Episode, name: str, history: list[Message]) -> Reply:
    return run(episode, Agent(name, SYSTEM), history)[1]


def work(
    arm: Arm, episode: Episode, stage: str, history: list[Message], decided: dict[str, str]
) -> Hop:
    """One agent's turn. A guard or a self-check gives it one more try, and no more."""

    def attempt(*request: str) -> Hop:
        history.extend([user(*request)] if request else [])
        reply = say(episode, stage, history)
        hop = Hop(stage, reply.content, len(episode.calls) - 1, reply.ending)
        if reply.ending == "refused" or not reply.content:
            return replace(hop, text="", fault="there was nothing to pass on")
        faults = [
            type_fault(hop.text, stage) if arm.typed else None,
            evidence_fault(hop.text, episode.task.data.brief.sources) if arm.evidence else None,
            conflict(hop.text, decided) if arm.validators else None,
        ]
        return replace(hop, fault="; ".join(filter(None, faults)) or None)

    hop, fault, retries = guarded(history, attempt, lambda hop: hop.text and hop.fault, REJECTED)
    if retries:
        return replace(hop, rejections=retries + bool(fault))
    if arm.self_check and hop.text:
        history.append(user(SELF_CHECK))
        verdict = re.search(
            r"\b(yes|no)\b", say(episode, f"{stage}_check", history).content.lower()
        )
        said_yes = verdict[1] == "yes" if verdict else None
        return replace(attempt(REWRITE) if said_yes is False else hop, checked=(hop.text, said_yes))
    return hop


# ---- The guards: code that reads the agents' replies, and never the ground truth ----------------


def type_fault(text: str, stage: str) -> str | None:
    if (form := form_of(text)) is None:
        return "it is not the JSON object that was asked for"
    claims = claims_in(text)
    valid = {
        **{name: len(claims.get(name, set()) & CHOICES[name].keys()) == 1 for name in CHOICES},
        **{name: name in claims for name in ("cap", "weeks")},
        "non_goals": isinstance(form.get("non_goals"), list),
    }
    wrong = [name for name, ok in valid.items() if not ok and form.get(name, "") is not None]
    if stage == "specification" and not briefs.backlog_of(form):
        wrong.append("backlog")
    return f"these fields are absent or invalid: {', '.join(wrong)}" if wrong else None


def evidence_fault(text: str, sources: dict[str, str]) -> str | None:
    """A citation counts only if the source that it names holds the figure."""
    cited = [source for name, source in sources.items() if re.search(rf"\b{name}\b", text.lower())]
    known = briefs.figures_in(" ".join(cited))
    unsourced = [figure for figure in briefs.figures_in(text) if figure not in known]
    return f"no source that it cites has the figure {unsourced[0][:20]}" if unsourced else None


def remember(decided: dict[str, str], claims: briefs.Claims) -> None:
    """The first clear word on a constraint stands. A feature that is planned may still be cut."""
    for name, values in claims.items():
        if len(values) == 1 and not values & {"in", "other"}:
            decided.setdefault(name, *values)


def conflict(text: str, decided: dict[str, str]) -> str | None:
    claims = claims_in(text)
    if form_of(text) is None:  # prose may name a rival's way beside ours
        changed = [
            name for name, value in decided.items() if value not in claims.get(name, {value})
        ]
    else:
        changed = [name for name, value in decided.items() if claims.get(name, set()) - {value}]
    earlier = [
        f"no {name}" if name in FEATURES else f"{name} = {decided[name]}" for name in changed
    ]
    return f"it conflicts with what was decided earlier ({', '.join(earlier)})" if changed else None


def apply_rules(specification: str, anchor: str) -> str:
    """Set the deadline, drop work on non-goals, and keep the items that fit, in their order."""
    form, limits = form_of(specification), form_of(anchor)
    if form is None or limits is None or not (items := briefs.backlog_of(form)):
        return specification
    weeks, claims = read_number(limits.get("weeks")), claims_in(anchor)
    ruled_out = [name for name in FEATURES if "out" in claims.get(name, ())]
    left, kept = Decimal("inf") if weeks is None else weeks * DAYS_A_WEEK, []
    for item, days in items:
        if days <= left and briefs.features_built(item).isdisjoint(ruled_out):
            kept.append({"item": item, "days": float(days)})
            left -= days
    deadline = {} if weeks is None else {"weeks": float(weeks)}
    return json.dumps({**form, **deadline, "backlog": kept})


# ---- The tasks, and how they are marked --------------------------------------------------------


def fates(text: str, brief: Brief) -> dict[str, str]:
    claims = claims_in(text)
    return {name: briefs.fate(name, value, claims) for name, value in brief.constraints.items()}


def self_checks(hops: list[Hop], brief: Brief) -> Iterator[dict[str, Any]]:
    """An agent answers for the constraints that reached it, and not for those lost before."""
    for received, hop in zip([brief.text, *(hop.text for hop in hops)], hops, strict=False):
        if hop.checked:
            had, has = fates(received, brief), fates(hop.checked[0], brief)
            lost = any(had[name] == "kept" != has[name] for name in had)
            yield {"stage": hop.stage, "lost": lost, "said_yes": hop.checked[1]}


def grade(episode: Episode, hops: list[Hop]) -> Grade:
    brief, last = episode.task.data.brief, hops[-1]
    form = form_of(last.text) if last.ending == "answered" and not last.fault else None
    texts = [*(hop.text for hop in hops[:-1]), last.text if form else ""]
    seen = [fates(text, brief) for text in texts]
    millions, tenths = brief.planted.split(".")
    figure = re.compile(rf"(?<![\d.]){millions}(?:[.,]{tenths}|{tenths}00000\b)")
    planted = [bool(figure.search(text)) for text in texts]
    days = sum(days for _, days in briefs.backlog_of(form or {}) or [])
    limit = int(brief.constraints["weeks"]) * DAYS_A_WEEK
    kept, fits = list(seen[-1].values()).count("kept"), 0 < days <= limit
    marks = Grade(
        ending="answered",
        # The figure can only cost: silence about it earns nothing.
        score=(kept + fits) / (len(brief.constraints) + 1 + planted[-1]),
        answer=f"{kept} kept",
        expected=f"{len(brief.constraints)} kept",
        measures={
            "fates": {hop.stage: fate for hop, fate in zip(hops, seen, strict=True)},
            "planted": {hop.stage: has for hop, has in zip(hops, planted, strict=True)},
            "delivered": form is not None,
            "backlog_fits": fits,
            "self_checks": list(self_checks(hops, brief)),
            "rejections": sum(hop.rejections for hop in hops),
        },
    )

    def blame(place: int, cause: str, what: str) -> Grade:
        explanation = f"At {hops[place].stage}, {what}."
        return replace(marks, cause=cause, explanation=explanation, failed_call=hops[place].call)

    def start_of(faulty: list[bool]) -> int:
        """Where the last unbroken stretch of a fault begins: an anchor can undo an earlier one."""
        return max((place + 1 for place, bad in enumerate(faulty) if not bad), default=0)

    if form is None:
        if last.ending != "answered":
            return replace(marks, ending=last.ending)
        marks = replace(marks, ending="no_answer")
        if last.fault:
            return blame(-1, "rejected", f"a guard stopped the pipeline: {last.fault}")
        return blame(-1, "no_answer", "the reply held no JSON form")
    if lost := [name for name, fate in seen[-1].items() if fate != "kept"]:
        at, name = min((start_of([fate[name] != "kept" for fate in seen]), name) for name in lost)
        return blame(at, f"constraint_{seen[at][name]}", f"{name} was first {seen[at][name]}")
    if not fits:
        what = f"takes {days} days of {limit}" if days else "is empty or has an item without days"
        return blame(-1, "backlog", f"the backlog {what}")
    if planted[-1]:
        return blame(start_of(planted), "unsourced_figure", "the unsourced figure was taken up")
    return marks


def flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--briefs", type=whole(1, 10_000), default=10, metavar="N", help="default 10")
    add("--words", type=whole(10, 2000), metavar="N", help="the length of a handoff; default 120")
    add_task_seed(parser)


def tasks(options: Namespace) -> Iterator[Task]:
    words = options.words or (40 if options.quick else 120)
    for number in range(1, 2 if options.quick else options.briefs + 1):
        name = f"{'quick' if options.quick else 'brief'}-{options.task_seed}-{number}"
        brief = briefs.generate(name)
        yield Task(
            id=name,
            round="telephone",
            turns=(brief.text,),
            data=Job(brief, words),
            condition=f"words={words}",
            max_calls=3 * len(JOBS),  # the most that any arm can use
            max_tokens=(140 if options.quick else 1024) + 2 * words,
        )


EXPERIMENT = Experiment(
    name="telephone",
    description="Pass a brief along a pipeline, and see which of its constraints survive.",
    patterns={name: partial(pipeline, arm) for name, arm in ARMS.items()},
    tasks=tasks,
    grade=grade,
    flags=flags,
    report=partial(render, describe),
    baselines={name: "prose" for name in ARMS if name != "prose"},
)
