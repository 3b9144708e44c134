"""What went missing between two agents: a fact of the user's, a figure, or half a reply."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from kestrel_bench.core.episode import Episode
from kestrel_bench.grading.diagnosis import trace
from kestrel_bench.grading.diagnosis.shop import Shop
from kestrel_bench.grading.diagnosis.trace import PRICE, Fault, numbers, request_text, sentence
from kestrel_bench.grading.words import COUNTING

_SPELT_OUT = rf"(?i)\b(?:{'|'.join(COUNTING)})\b"


@dataclass(frozen=True)
class Request:
    """The text of a tool call, which was all that a specialist was told."""

    asker: int  # the index of the call that wrote it
    specialist: str
    text: str
    report: str
    has_other_numbers: bool  # than those that its writer had read


def requests_of(episode: Episode) -> list[Request]:
    """Return the last request to each needed specialist in the user's last turn."""
    found, asker = {}, None
    for index, call in list(enumerate(episode.calls))[trace.last_turn(episode) :]:
        text, asking = trace.user_text(call), episode.calls[asker or 0]
        sent = [v for used in asking.reply.tool_calls for v in (used.arguments or {}).values()]
        if asker is not None and text in sent and trace.holds_a_needed_document(episode, index):
            changed = not set(numbers(text)) <= set(numbers(request_text(asking)))
            found[call.agent] = Request(asker, call.agent, text, call.reply.content, changed)
        elif call.reply.tool_calls:
            asker = index
    return list(found.values())


def omitted_fact(
    episode: Episode, requests: Sequence[Request], answer: Decimal, shop: Shop | None
) -> Fault | None:
    """Find `request_omitted`: no specialist was told one of the user's facts.

    In the shop, the calculator must give this very answer without the fact. Elsewhere the fact is
    a number, and the wrong answer must be the specialist's own.
    """
    said, sent = " ".join(episode.task.turns), " ".join(each.text for each in requests)
    misled = [each for each in requests if answer in numbers(each.report)]
    if shop:
        facts = list(shop.facts_left_out(answer)) if requests else []
    else:
        is_in_digits = misled and not re.search(_SPELT_OUT, sent)
        facts = [str(number) for number in numbers(episode.task.turns[-1]) if is_in_digits]
    for fact in facts:
        if _states(said, fact) and not _states(sent, fact):
            request = (misled or requests)[-1]
            who = request.specialist if len(requests) == 1 else "each specialist"
            evidence = f'The request to {who} leaves out "{fact}"'
            return Fault("request_omitted", request.asker, evidence)
    return None


def _states(text: str, fact: str) -> bool:
    if written := numbers(fact):
        return written[0] in numbers(text)
    return bool(re.search(rf"(?i)\b{fact[:4]}", text))  # "open" counts for "opened"


def lost_figure(episode: Episode, answer: Decimal, shop: Shop | None) -> Fault | None:
    """Find `fact_lost`: a figure makes the whole difference, and its holder never passed it on."""
    calls, question = episode.calls, episode.task.data
    if shop:
        kept = [shop.without(rule).figures for rule in shop.skipped(answer)]
        used = (f for f in shop.truth.figures if not f.threshold)  # a limit travels as "in time"
        lacking = [(f.doc, f.value, f.text) for f in used if any(f not in each for each in kept)]
    else:
        gap = abs(question.answer - answer)
        needed = (doc for doc in episode.suite.documents if doc.name in question.docs)
        prices = ((doc.name, text) for doc in needed for text in re.findall(PRICE, doc.text))
        lacking = [(name, gap, text) for name, text in prices if numbers(text) == [gap]]
    read = set(numbers(request_text(calls[-1])))
    for doc, value, text in lacking:
        holders = [index for index, names in enumerate(episode.in_view) if doc in names]
        if holders and read.isdisjoint({value, value / 100, 1 - value / 100, question.answer}):
            holder = calls[holders[-1]]
            receiver = calls[holders[-1] + 1] if holder.reply.tool_calls else calls[-1]
            evidence = f"{text} (in {doc}) was lost between {holder.agent} and {receiver.agent}"
            skipped = shop.skipped_clause(answer) if shop else ""
            return Fault("fact_lost", holders[-1], sentence(evidence, skipped))
    return None


def cut_off_specialist(episode: Episode) -> Fault | None:
    """Find `specialist_cut_off`: the agent who answered was given half of a needed reply."""
    final, needed = episode.calls[-1], set(episode.task.data.docs)
    given = [str(m["content"]) for m in final.request["messages"] if m["role"] in ("tool", "user")]
    # A specialist who was asked again and finished has made up for it.
    latest = {call.agent: index for index, call in enumerate(episode.calls)}
    for index in sorted(latest.values()):
        call = episode.calls[index]
        if (
            call.reply.ending in ("cut_off", "context_overflow")
            and (not needed or needed.intersection(episode.in_view[index]))
            and any(call.reply.content in text for text in given)
        ):
            evidence = f"{call.agent} was cut off, and half a reply was passed on"
            return Fault("specialist_cut_off", index, evidence)
    return None
