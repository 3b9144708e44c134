"""Made-up logs for the reports' tests. Calls go through the real client and the real encoder."""

import json

from kestrel_bench.core.client import Client, Exchange
from kestrel_bench.core.records import encode_calls
from kestrel_bench.core.views import documents_in_view
from kestrel_bench.reports.summary import summarise

PATTERNS = ["single", "skills", "subagents", "handoffs", "router"]
KINDS = ["1 doc", "2 docs", "3 docs", "2 turns"]


def call(*messages, reply="ANSWER: 1", agent="agent", prompt=100, written=10, cached=0, **more):
    """One call. Messages are dicts, or texts: the system's, then the user's and model's by turns.

    `more` may hold `tools`, `model`, `finish`, and fields of the reply such as `tool_calls`.
    """
    roles = ["system", *["user", "assistant"] * len(messages)]
    sent = [
        {"role": role, "content": message} if isinstance(message, str) else message
        for role, message in zip(roles, messages or ("Be brief.", "How much?"), strict=False)
    ]
    request = {name: more.pop(name) for name in ("tools", "model") if name in more}
    choice = {"finish_reason": more.pop("finish", "stop")}
    choice["message"] = {"role": "assistant", "content": reply, **more}
    usage = {"prompt_tokens": prompt, "completion_tokens": written}
    usage["prompt_tokens_details"] = {"cached_tokens": cached}
    exchange = Exchange({"choices": [choice], "usage": usage}, seconds=0.5)
    client = Client(lambda _: exchange, {"main": 16384, "second": 16384})
    client.create(messages=sent, metadata={"agent": agent}, max_tokens=2048, **request)
    return client.calls[0]


def record(
    pattern="skills", task="q01", score=1, *, tokens=110, calls=None, documents=(), **fields
):
    """One line of a log. A score of None is an error; `tokens=None` is a server with no usage."""
    if calls is None:
        calls = [call(prompt=tokens - 10) if tokens else call(prompt=None, written=None)]
    cause = {1: None, None: "error"}.get(score, "unexplained")
    return {
        "condition": "",
        "pattern": pattern,
        "round": "questions",
        "task": task,
        "seed": 42,
        "cluster": task,
        "kind": "",
        "stale": False,
        "ending": "error" if score is None else "answered",
        "score": score,
        "answer": None if score is None else 1.0 if score == 1 else 2.0,
        "expected": None if score is None else 1.0,
        "passed": None,
        "measures": {},
        "cause": cause,
        "explanation": cause and ("The server is gone." if score is None else "It is wrong."),
        "failed_call": None,
        "options": {},
        **encode_calls(calls, documents_in_view(calls, documents)),
        **fields,
    }


def coding(pattern="skills", passed=60, writer="agent", **fields):
    marks = {"passed": passed, "expected": 60, "answer": None, "measures": {"writer": writer}}
    return record(pattern, "kestrel", passed / 60, round="coding", **marks | fields)


def scores(pattern, marks, **fields):
    """A record for each mark, on the tasks q01, q02 and so on."""
    return [record(pattern, f"q{n:02}", mark, **fields) for n, mark in enumerate(marks, 1)]


def article():
    """Episodes with the published article's outcomes and token counts, seeds 42 to 44."""
    outcomes = {  # right of 12 for each kind; tokens; hidden tests, coding tokens and writer
        "single": ((12, 12, 9, 12), 4468, 60, 22067, "agent"),
        "skills": ((12, 12, 12, 12), 4391, 60, 21601, "agent"),
        "subagents": ((12, 12, 3, 12), 6422, 60, 43002, "supervisor"),
        "handoffs": ((12, 3, 0, 12), 4452, 0, 14376, None),
        "router": ((12, 9, 4, 12), 6913, 60, 45738, "combiner"),
    }
    records = []
    for pattern, (right, tokens, passed, spent, writer) in outcomes.items():
        for repeat, seed in enumerate((42, 43, 44)):
            for n in range(16):
                score = int(n % 4 * 3 + repeat < right[n // 4])
                more = {"tokens": tokens, "seed": seed, "kind": KINDS[n // 4]}
                records.append(record(pattern, f"q{n + 1:02}", score, **more))
            records.append(coding(pattern, passed, writer, tokens=spent, seed=seed))
    return records


def write_run(folder, records, *, model="scripted", temperature=0.0, **fields):
    """Make a run's folder. `fields` replace those of run.json."""
    run = {
        "format": 1,
        "experiment": "bench",
        "name": "",
        "model": {"name": model, "server": "unknown", "context": 16384}
        | {"identity": {}, "details": {}},
        "second_model": None,
        "settings": {"temperature": temperature, "max_tokens": None}
        | {"thinking": False, "exact": False},
        "suite": "0" * 64,
        "sandbox": None,
        "hardware": {},
        "patterns": PATTERNS,
        "baselines": {},
        "not_run": [],
        **fields,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.json").write_text(json.dumps(run), encoding="utf-8")
    with (folder / "episodes.jsonl").open("w", encoding="utf-8") as log:
        log.writelines(json.dumps(line) + "\n" for line in records)
    return folder


def summary_of(folder, records, **fields):
    return summarise(write_run(folder, records, **fields))
