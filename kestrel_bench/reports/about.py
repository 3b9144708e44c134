"""What a run was, in words: its question, patterns, model, engine and settings."""

from kestrel_bench.core.model import Json
from kestrel_bench.core.prices import prices_of
from kestrel_bench.core.text import count
from kestrel_bench.reports.summary import Summary


def heading(run: Json) -> str:
    """Such as "Kestrel Bench on SmolLM3-3B (ledger, second try)"."""
    which = ", ".join(filter(None, [run["experiment"], run["name"]]))
    return f"Kestrel Bench on {run['model']['name']} ({which})"


def question(run: Json) -> str:
    """What the experiment asks."""
    return str(run["about"].get("", ""))


def patterns_in(summary: Summary) -> dict[str, str]:
    """What each pattern that ran is, where its function has a docstring."""
    about = summary.run["about"]
    return {row.pattern: about[row.pattern] for row in summary.rows if row.pattern in about}


def set_up(summary: Summary) -> str:
    """The model, engine and settings, in a sentence or two."""
    run, settings = summary.run, summary.run["settings"]
    models = [f"Model: {_model(run['model'])}."]
    if run.get("second_model"):
        models.append(f"Second model: {_model(run['second_model'])}.")
    limit, seeds = settings.get("max_tokens"), sorted({entry.seed for entry in summary.entries})
    parts = [
        summary.sent.temperature(settings["temperature"]),
        f"thinking {'on' if settings.get('thinking') else 'off'}",
        summary.sent.reply_limit(limit),
        "exact mode" if settings.get("exact") else "",
        count(len(seeds), "seed") if len(seeds) > 8 else "",
    ]
    if 0 < len(seeds) <= 8:
        parts.append(f"seed{'s' * (len(seeds) > 1)} {' '.join(map(str, seeds))}")
    refused = [
        f"The {role} model's server refused {field}, which was {fate}."
        for role, fields in run["refused_fields"].items()
        for field, fate in fields.items()
    ]
    prices = [
        f"A million tokens of the {role} model cost ${price.sent:g} sent, ${price.cached:g} cached "
        f"and ${price.written:g} written."
        for role, price in prices_of(run).items()
    ]
    return " ".join([*models, f"{', '.join(filter(None, parts))}.", *refused, *prices])


def _model(model: Json) -> str:
    servers = {"embedded": "the embedded engine", "unknown": "an OpenAI-compatible server"}
    context = f", with {model['context']:,} tokens of context" if model.get("context") else ""
    extra = model.get("identity", {}).get("extra_body")
    context += f", with {', '.join(extra)} from --extra-body" if extra else ""
    return f"{model['name']} on {servers.get(model['server'], model['server'])}{context}"
