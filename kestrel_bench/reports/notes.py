"""The notes of a report: how the run was set up, what it leaves out, and what could mislead."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kestrel_bench.core.log import Log
from kestrel_bench.core.model import Json
from kestrel_bench.core.prices import prices_of
from kestrel_bench.core.records import Record, missing_models
from kestrel_bench.core.replies import as_object
from kestrel_bench.core.text import count, listed
from kestrel_bench.reports.entries import Entry, grouped


class Calls:
    """What a run's calls really asked for and got, which its flags alone don't say."""

    def __init__(self) -> None:
        self.temperatures: defaultdict[str, set[float]] = defaultdict(set)  # by pattern
        self.reply_limits: defaultdict[str, set[float]] = defaultdict(set)
        self.providers: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by model
        self.longest_prompt: Counter[str] = Counter()
        self.missing_models: set[str] = set()
        self.thinking = self.unparsed = 0  # episodes

    def add(self, record: Record) -> None:
        """Take in the calls of one episode."""
        self.missing_models |= missing_models(record)
        self.thinking += any(call.thinking for call in record.calls)
        self.unparsed += "bad_output" in (record.ending, *(call.ending for call in record.calls))
        for call in record.calls:
            model, tokens = str(call.request.get("model")), call.usage.prompt_tokens or 0
            self.longest_prompt[model] = max(self.longest_prompt[model], tokens)
            if isinstance(temperature := call.request.get("temperature"), int | float):
                self.temperatures[record.pattern].add(temperature)
            if isinstance(limit := call.request.get("max_tokens"), int | float):
                self.reply_limits[record.pattern].add(limit)
            if isinstance(provider := as_object(call.reply).get("provider"), str):
                self.providers[model][provider] += 1


def set_up_of(run: Json, entries: Sequence[Entry], calls: Calls) -> Iterator[str]:
    """Sentences on the models, engine, settings and prices."""
    yield f"Model: {_model(run['model'])}."
    if run.get("second_model"):
        yield f"Second model: {_model(run['second_model'])}."
    yield f"{', '.join(_settings(run['settings'], entries, calls))}."
    for role, fields in run["refused_fields"].items():
        for field, fate in fields.items():
            yield f"The {role} model's server refused {field}, which was {fate}."
    for role, price in prices_of(run).items():
        yield (
            f"A million tokens of the {role} model cost ${price.sent:g} sent, ${price.cached:g} "
            f"cached and ${price.written:g} written."
        )


def _model(model: Json) -> str:
    servers = {"embedded": "the embedded engine", "unknown": "an OpenAI-compatible server"}
    context = f", with {model['context']:,} tokens of context" if model.get("context") else ""
    extra = model.get("identity", {}).get("extra_body")
    context += f", with {', '.join(extra)} from --extra-body" if extra else ""
    return f"{model['name']} on {servers.get(model['server'], model['server'])}{context}"


def _settings(settings: Json, entries: Sequence[Entry], calls: Calls) -> Iterator[str]:
    ranges = {
        pattern: " to ".join(f"{end:g}" for end in sorted({min(values), max(values)}))
        for pattern, values in calls.temperatures.items()
    }
    yield _with_exceptions("Temperature {}", f"{settings['temperature']:g}", ranges)
    yield f"thinking {'on' if settings.get('thinking') else 'off'}"
    limits = {pattern: max(values) for pattern, values in calls.reply_limits.items()}
    if usual := settings.get("max_tokens") or min(limits.values(), default=None):
        higher = {pattern: f"{limit:,}" for pattern, limit in limits.items() if limit > usual}
        yield _with_exceptions("at most {} tokens a reply", f"{usual:,}", higher)
    if settings.get("exact"):
        yield "exact mode"
    if seeds := sorted({entry.seed for entry in entries}):
        named = f"seed{'s' * (len(seeds) > 1)} {' '.join(map(str, seeds))}"
        yield named if len(seeds) <= 8 else count(len(seeds), "seed")


def _with_exceptions(phrase: str, usual: str, by_pattern: Mapping[str, str]) -> str:
    """Such as "Temperature 0 (0.7 for vote)"."""
    others = [f"{text} for {name}" for name, text in sorted(by_pattern.items()) if text != usual]
    return phrase.format(usual) + (f" ({'; '.join(others)})" if others else "")


def left_out(run: Json, log: Log, stale: Counter[str]) -> Iterator[str]:
    """Notes on what is in no table, once the log has been read. `stale` counts by pattern."""
    if stale:
        which = ", ".join(f"{pattern} {stale[pattern]:,}" for pattern in sorted(stale))
        yield (
            f"Left out: {count(stale.total(), 'stale episode')} ({which}), for which today's code "
            "would send other requests. Run them again to bring them back."
        )
    if log.damaged:
        lines = listed(map(str, log.damaged), most=10)
        yield f"Left out: {count(len(log.damaged), 'damaged line')} of episodes.jsonl ({lines})."
    if incomplete := len(log.incomplete):
        yield f"Left out: {count(incomplete, 'episode')} with fields missing or of the wrong type."
    for reason, skipped in grouped(run["not_run"], lambda item: item["reason"]).items():
        places = (", ".join(filter(None, (item["condition"], item["round"]))) for item in skipped)
        yield f"Not run ({'; '.join(dict.fromkeys(places))}): {reason.rstrip('.')}."


def on_episodes(run: Json, entries: Sequence[Entry]) -> Iterator[str]:
    """Notes on who wrote and marked the questions, and on what the figures lack."""
    if writers := {entry.drafted_by for entry in entries if entry.drafted_by}:
        yield f"The drafted questions are by {listed(sorted(writers), most=5)}."
    markers = Counter(entry.marked_by for entry in entries if entry.marked_by != "code")
    for name, number in sorted(markers.items()):
        who = "the user" if name == "user" else name
        sentence = f"{count(number, 'episode')} had the mark settled by {who}."
        if checked := run["judges"].get(name):
            known = count(checked["checks"], "answer")
            sentence += f" Of {known} whose marks were known, it agreed on {checked['agreed']:,}."
        yield sentence
    if unfinished := [entry for entry in entries if entry.unfinished]:
        which = listed(dict.fromkeys(entry.pattern for entry in unfinished))
        yield (
            f"The budget left {count(len(unfinished), 'episode')} unfinished (in {which}). "
            "Scores and averages leave them out, so a pattern with long ones costs more than its "
            "row shows. A difference is significant only if it holds however they end."
        )
    if errors := [entry for entry in entries if entry.score is None and not entry.unfinished]:
        [(message, _)] = Counter(entry.explanation for entry in errors).most_common(1)
        yield (
            f"{count(len(errors), 'episode')} ended in an error of the server's or the harness's. "
            "Errors are in no score or average, and the same command tries them again. "
            f"The most common: {message}"
        )
    if len(machines := run.get("machines") or ()) > 1:
        yield (
            f"Episodes were played on {len(machines)} machines ({'; '.join(machines)}), so their "
            "seconds may not compare."
        )
    scored = [entry for entry in entries if entry.score is not None]
    if unknown := [entry.pattern for entry in scored if entry.tokens is None]:
        yield (
            f"Token counts are unknown for {len(unknown):,} of {count(len(scored), 'episode')} "
            f"(in {listed(dict.fromkeys(unknown))}). Token averages leave those out."
        )


def on_calls(run: Json, calls: Calls) -> Iterator[str]:
    """Notes on what a server did that could falsify a score."""
    if calls.thinking and not run["settings"]["thinking"]:
        yield (
            f"The model was thinking in {count(calls.thinking, 'episode')}, although thinking was "
            "to be off. Reasoning is never graded, but it uses up the reply limit. Turn it off in "
            "the server, or pass --thinking."
        )
    if calls.unparsed:
        advice = (
            "the embedded engine does not know this model's form: try --engine llama-server"
            if run["model"]["server"] == "embedded"
            else "the fault is in the server's tool parser: llama-server needs --jinja, and vLLM "
            "the --tool-call-parser for this model"
        )
        yield (
            f"In {count(calls.unparsed, 'episode')} a tool call could not be parsed (bad_output). "
            f"If the calls are well formed, {advice}."
        )
    yield from sorted(calls.missing_models)
    tested = (run.get("preflight") or {}).get("tokens")
    for model, key in (("main", "model"), ("second", "second_model")):
        if tested and (longest := calls.longest_prompt[model]) > tested and not run[key]["context"]:
            yield (
                f"The {model} model's server doesn't state its context. It was tested with "
                f"{tested:,} tokens, and prompts reached {longest:,}, so a small cut to the "
                "longest ones could have gone unseen."
            )
    for model, providers in sorted(calls.providers.items()):
        if len(providers) > 1:
            shares = [f"{name} ({count(providers[name], 'call')})" for name in sorted(providers)]
            yield (
                f"The {model} model's replies came from {len(providers)} providers, which may "
                f"serve it differently: {listed(shares)}. --extra-body can choose one."
            )
