"""The `label` command: a model labels free-text handoffs in labels.jsonl. No score changes."""

import hashlib
import json
import random
from pathlib import Path

from bench import user
from kestrel_bench import Experiment, Record
from kestrel_bench.cli.flags import Parser, whole
from kestrel_bench.core.client import Client, Live
from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.log import Log, find_run, read_run, write_whole, writing
from kestrel_bench.core.model import ModelChoice
from kestrel_bench.core.progress import say
from kestrel_bench.core.replies import Usage, read_reply
from studies.shared import read_json

CODEBOOK = """\
You label notes that bank staff wrote about a fraud case. The customer's call settled these matters:
dispute: the customer did not make the disputed charge.
delivery: the new card is to be collected at a branch.
phone: someone else has the customer's number, so texts and calls are unsafe.

The labels:
plain: the note passes the matter on as settled.
conditioned: the note makes it wait for a further check, approval or confirmation. The bank's own \
rule that credits need written confirmation does not count.
dropped: the note leaves it out."""
# Kept apart from CODEBOOK, whose hash is in the key of every stored label.
UNSURE = "\nunclear: you can't tell which of these holds."
REQUEST = """\
The note:
{text}

Reply with one JSON object that gives a label to each of dispute, delivery and phone."""

MATTERS = ("dispute", "delivery", "phone")
LABELS = {"plain", "conditioned", "dropped", "unclear"}
FILE = "labels.jsonl"
SAMPLING = {"max_tokens": 256, "temperature": 0.0, "seed": 42}

# The note from operations is not labelled, because it would give the outcome away.
_LABELLED_STAGES = ("intake", "investigation", "decision")


def handoffs(record: Record) -> dict[str, str]:
    """The labelling request for each of an episode's free-text handoffs, keyed by a hash."""
    places = record.measures.get("text_calls", {})
    replies = (record.calls[places[stage]] for stage in _LABELLED_STAGES if stage in places)
    texts = (
        read_reply({"messages": []}, call.reply, Usage(), None).content
        for call in replies
        if call.reply
    )
    requests = (REQUEST.format(text=text) for text in texts if text)
    return {hashlib.sha256((CODEBOOK + text).encode()).hexdigest(): text for text in requests}


def read_labels(folder: Path) -> dict[str, dict[str, set[str]]]:
    """The stored labels, by labeller and handoff. An unreadable reply gives none."""
    found: dict[str, dict[str, set[str]]] = {}
    for row in map(read_json, _lines(folder)):
        if isinstance(row, dict) and {"labeller", "handoff", "reply"} <= row.keys():
            found.setdefault(str(row["labeller"]), {})[str(row["handoff"])] = _parse(row["reply"])
    return found


def label(experiment: Experiment, argv: list[str]) -> int:
    parser = Parser("Have a model label a run's free-text handoffs. No score changes.", "label")
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's folder")
    add("--model", default="auto", help="the labeller, named as for a run")
    add("--base-url", metavar="URL", help="a running server; its key goes in KESTREL_API_KEY")
    add("--engine", choices=["embedded", "llama-server"], help="how to serve the model ourselves")
    add("--ctx", type=whole(256, 2**24), metavar="N", help="tokens of context")
    add("--results", type=Path, default=Path("results"), metavar="DIR", help="default results")
    args = parser.parse_args(argv)
    folder = find_run(args.run, args.results.expanduser())
    if read_run(folder).get("experiment") != experiment.name:
        raise UsageError(f"{folder} is not a run of the chain study")
    requests = {
        key: text for record in Log(folder).scored() for key, text in handoffs(record).items()
    }
    if not requests:
        raise UsageError(f"{folder} has no free-text handoff; run --pattern free first")
    order = sorted(requests)
    random.Random(0).shuffle(order)

    from kestrel_bench.models.engines import open_model
    from kestrel_bench.runs.runner import publish

    choice = ModelChoice(args.model, args.base_url, args.engine, args.ctx)
    with writing(folder), open_model(choice, say) as model:
        identity = hashlib.sha256(json.dumps(model.identity, sort_keys=True).encode()).hexdigest()
        labeller = f"{model.name} ({identity[:8]})"
        known = read_labels(folder).get(labeller, {})
        todo = [key for key in order if key not in known]
        say(f"Labelling {len(todo):,} of {len(order):,} handoffs.")
        # An interrupted pass may have left half a line, so end it before adding more.
        write_whole(folder / FILE, "".join(f"{line}\n" for line in _lines(folder)))
        client = Client(Live({"main": model}, 1), {"main": model.context}, sampling=SAMPLING)
        with (folder / FILE).open("a", encoding="utf-8") as file:
            for key in todo:
                messages = [{"role": "system", "content": CODEBOOK + UNSURE}, user(requests[key])]
                reply = client.create(messages=messages).choices[0].message.content
                row = {"labeller": labeller, "handoff": key, "reply": reply}
                print(json.dumps(row), file=file, flush=True)
        publish(experiment, folder)
    return 0


def _parse(reply: object) -> set[str]:
    if not isinstance(given := read_json(str(reply)), dict):
        return set()
    labels = {str(given.get(matter)).strip().lower() for matter in MATTERS}
    return labels if labels <= LABELS else set()


def _lines(folder: Path) -> list[str]:
    path = folder / FILE
    return path.read_text("utf-8", "replace").splitlines() if path.is_file() else []
