"""The prompts, the loop and the log of `draft`."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from kestrel_bench.authoring.drafting.checks import REASONS, Rejected, judged
from kestrel_bench.authoring.drafting.facts import Fact, facts_in, subjects
from kestrel_bench.core.client import Exchange, Live
from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.model import Json, Model, ModelChoice
from kestrel_bench.core.progress import progress, say
from kestrel_bench.core.replies import Reply, read_reply, read_usage
from kestrel_bench.core.suite import Question, Suite
from kestrel_bench.core.text import count, plain
from kestrel_bench.core.threads import DaemonThreads
from kestrel_bench.models.engines import open_model
from kestrel_bench.reports.entries import grouped
from kestrel_bench.suites.drafted import add_row, drafted_files, row_of
from kestrel_bench.suites.load import load_suite

# What changes least comes first, so that a server reads it once. The user's turn asks for both
# lines again, or a small model writes the question alone.
SYSTEM = """You write quiz questions on a company's rules, as a customer or colleague would ask \
them. The asker can't see the rules, so the question names its subject and every condition. It \
never contains the answer, and is never a yes/no question. The answer is one number, or a few \
words copied from the fact. Reply in two lines, like this:
Q: How many days can a student keep a library DVD?
A: 14"""
ONE = """{passage}

Fact: {fact}
Write one question that this fact answers after "Q:", and then its short answer after "A:"."""
TWO = """Fact 1 ({topics[0]}): {facts[0]}
Fact 2 ({topics[1]}): {facts[1]}
After "Q:", write one question that names both things and asks for their total, without stating \
either amount. Then, after "A:", write the sum."""

LOG = "drafting.jsonl"
_REPLY_TOKENS, _THINKING_TOKENS = 80, 2048
_MOST_MISSES = 15  # in a row
_MOST_ERRORS = 3  # in a row, each after its retries


@dataclass(frozen=True)
class Order:
    folder: Path
    wanted: int  # drafted questions that the suite is to have
    choice: ModelChoice
    temperature: float
    max_tokens: int | None


def draft(order: Order) -> int:
    """Returns 0 once the suite has the drafted questions wanted, and else 1."""
    load_suite(order.folder, may_be_empty=True)  # a wrong folder is left without a log
    with _logging(order.folder) as (log, append):
        _write_pending(order.folder, log, append)
        suite = load_suite(order.folder, may_be_empty=True)
        stopped = ""
        if _drafted(suite) < order.wanted:
            with open_model(order.choice, say) as model:
                try:
                    stopped = _ask_all(order, suite, model, log, append)
                except KeyboardInterrupt:
                    stopped = "Interrupted. The same command resumes."
        print(_outcome(order.folder, log), flush=True)
    if stopped:
        say(stopped)
    return int(bool(stopped))


def _drafted(suite: Suite) -> int:
    return sum(bool(question.drafted_by) for question in suite.questions)


def _ask_all(
    order: Order, suite: Suite, model: Model, log: list[Json], append: Callable[[Json], None]
) -> str:
    """Returns why it stopped short, if it did."""
    facts = [fact for doc in suite.documents for fact in facts_in(doc)]
    around = grouped(facts, lambda fact: (fact.doc, fact.headings))
    calls = [line for line in log if line.get("verdict") not in (None, "error")]
    paid = {json.dumps([line["model"], line["request"]]) for line in calls}
    # By the log, so that what the user has deleted or reworded is not asked for again.
    kept = [line for line in calls if line["verdict"] == "kept"]
    used = {tuple(line["facts"]) for line in kept}
    others = [*suite.questions, *(Question("", (line["row"]["question"],), ()) for line in kept)]
    have, misses, errors, live = _drafted(suite), 0, 0, Live({"main": model}, 1)
    with progress(order.wanted, "questions") as show:
        for subject in subjects(facts):
            request, about = _request(order, subject), tuple(fact.in_full for fact in subject)
            if about in used or (key := json.dumps([model.name, request])) in paid:
                continue
            call = DaemonThreads().submit(live, {"model": "main", **request})
            try:
                while not wait([call], timeout=0.5).done:
                    show(have, model.activity() or subject[0].doc)
            except KeyboardInterrupt:
                live.stopped.set()
                raise
            exchange = call.result()
            line: Json = {"model": model.name, "facts": about, "request": request}
            line |= {"response": exchange.response, "seconds": exchange.seconds}
            if error := exchange.error:
                append(line | {"verdict": "error", "error": str(error)})
                if (errors := errors + 1) >= _MOST_ERRORS or error.gone:
                    return f"error: {error}; put the server right and repeat the command."
                say(f"warning: {error}")
                continue
            paid.add(key)
            errors, reply = 0, _reply(request, exchange, model)
            line |= {"reply": reply.content, "fault": exchange.fault}
            near = [other for fact in subject for other in around[fact.doc, fact.headings]]
            try:
                question = _question(reply, subject, near, others, model.name)
            except Rejected as rejected:
                append(line | {"verdict": rejected.args[0]})
                say(f"Not kept: {REASONS[rejected.args[0]]}.")
                if (misses := misses + 1) >= _MOST_MISSES:
                    return (
                        f"error: none of the model's last {misses} drafts could be kept. Read its "
                        f"replies in {LOG}; then try a larger model, or repeat the command."
                    )
                continue
            append(line | {"verdict": "kept", "row": (row := row_of(question))})
            add_row(order.folder, row)
            append({"written": row["question"]})
            others.append(question)
            used.add(about)
            have, misses = have + 1, 0
            say(f"Kept {have} of {order.wanted}: {row['question']} ({row['answer']})")
            if have >= order.wanted:
                return ""
    if errors:
        return "error: the server failed on the last lines; repeat the command to try them again."
    return (
        f"Only {have} of {order.wanted}: this model has tried every line that could give a "
        "question. Add documents, or try another model."
    )


def _request(order: Order, subject: Sequence[Fact]) -> Json:
    if subject[1:]:
        topics = [" > ".join(fact.headings[-2:]) or fact.doc for fact in subject]
        prompt = TWO.format(topics=topics, facts=[fact.in_full for fact in subject])
    else:
        prompt = ONE.format(passage=subject[0].passage, fact=subject[0].in_full)
    limit = _THINKING_TOKENS if order.choice.thinking else _REPLY_TOKENS
    return {
        "messages": [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}],
        "max_tokens": order.max_tokens or limit,
        "temperature": order.temperature,
        "seed": 42,
    }


def _reply(request: Json, exchange: Exchange, model: Model) -> Reply:
    if exchange.response is None:
        return Reply(ending=(exchange.fault or {})["ending"])
    return read_reply(request, exchange.response, read_usage(exchange.response), model.context)


def _question(
    reply: Reply, subject: Sequence[Fact], near: list[Fact], others: list[Question], writer: str
) -> Question:
    if reply.ending not in ("answered", "cut_off"):
        raise Rejected("no_reply")
    is_cut = reply.ending == "cut_off"
    # A model that runs on has often finished its draft. Only the last line may be half of one.
    text = reply.content.rpartition("\n")[0] if is_cut else reply.content
    try:
        return judged(text, subject, near, others, writer)
    except Rejected as rejected:
        if is_cut and rejected.args[0] == "unreadable":
            raise Rejected("cut_off") from None
        raise


@contextmanager
def _logging(folder: Path) -> Iterator[tuple[list[Json], Callable[[Json], None]]]:
    """The log's lines, and a function that adds one, for one process at a time."""
    try:
        held = FileLock(folder / ".drafting.lock").acquire(timeout=0)
    except Timeout:
        raise UsageError(f"another draft is writing to {folder}; wait for it") from None
    with held, (folder / LOG).open("a+b") as file:
        file.seek(0)
        log, text = [], b"\n"
        for text in file:
            with suppress(ValueError):  # a kill tore it
                log.append(json.loads(text))
        if not text.endswith(b"\n"):
            file.write(b"\n")

        def append(line: Json) -> None:
            file.write(json.dumps(line).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
            log.append(line)

        yield log, append


def _write_pending(folder: Path, log: list[Json], append: Callable[[Json], None]) -> None:
    """Write a draft that was paid for when a kill, or a locked file, kept it from the suite."""
    written = {line.get("written") for line in log}
    for row in [line["row"] for line in log if "row" in line]:
        if row["question"] not in written:
            present = load_suite(folder, may_be_empty=True).questions
            if not any(question.turns == (row["question"],) for question in present):
                add_row(folder, row)
            append({"written": row["question"]})


def _outcome(folder: Path, log: list[Json]) -> str:
    verdicts = Counter(line["verdict"] for line in log if "verdict" in line)
    errors, total = verdicts.pop("error", 0), verdicts.total()
    kept = verdicts.pop("kept", 0)
    across = sum(len(line["facts"]) > 1 for line in log if "row" in line)
    lines = [f"Kept {kept:,} of {count(total, 'draft')}, {across:,} across two documents."]
    lines += [f"  {n:,} not kept: {REASONS.get(why, why)}" for why, n in verdicts.most_common()]
    if errors:
        lines.append(f"The server failed on {count(errors, 'call')}, which left no draft.")
    if files := ", ".join(map(str, drafted_files(folder))):
        lines.append(f"Review {files} in a spreadsheet: correct or delete what is wrong.")
    lines.append(f"Every call and verdict is in {folder / LOG}.")
    return "\n".join(map(plain, lines))
