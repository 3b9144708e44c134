"""What to change, from the commonest cause of failure."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from kestrel_bench.core.text import count, listed
from kestrel_bench.reports.entries import Entry, grouped
from kestrel_bench.reports.verdict import smoke_conditions

_ADVICE = {
    "arithmetic": "Give the agent that works out the answer a calculator tool",
    "wrong_cell": "Give the model a look-up tool for its tables, or write each row as a sentence",
    "wrong_order": "Number the steps in one place, or put the calculation in code",
    "rule_skipped": "Have the model go through a checklist of the rules, or put them in code",
    "invented_figure": "Have the model quote each figure, and check the quotes in code",
    "request_omitted": "Pass the user's own words to each specialist, beside the request",
    "request_changed": "Pass the user's own words to each specialist, in place of a retelling",
    "overridden": "Return a specialist's complete answer as it is, without a step that rewrites it",
    "fact_lost": "Make each report or transfer state its figures, or let the documents travel",
    "doc_not_seen": "Load the documents in code, or put them all in one prompt if they fit",
    "specialist_cut_off": "Raise --max-tokens, or ask the specialists for shorter reports",
    "cut_off": "Raise --max-tokens, unless the transcripts show the model repeating itself",
    "context_overflow": "Serve the model with a larger context, or give each agent less to read",
    "step_limit": "Look for a loop in the transcripts, and stop a repeated call in code",
    "wrong_format": "Read the answer more leniently, or use the server's structured output",
    "no_answer": "Ask again when a reply has no answer, or use the server's structured output",
    "bad_output": "Check the server's tool parser, or try a model that is trained to call tools",
    "empty": "Check the model's chat template, and ask again after an empty reply",
    "refused": "Look in the transcripts for what sets off the refusal or the filter",
    "never_saved": "Take the code from the reply yourself, or ask again until the file is saved",
    "does_not_load": "Import the file after each save, and give the model the error",
    "rules_failed": "Give the model a public test for each rule",
    "unexplained": "No check found why, so read some of these transcripts before changing anything",
}
_MOST = 5  # causes advised on, in one round


def advice_of(entries: Sequence[Entry]) -> Iterator[str]:
    """A paragraph for each round. Patterns that share their commonest cause share a sentence."""
    smoke = smoke_conditions(entries)
    failed = (e for e in entries if e.score is not None and not e.correct)
    judged = (entry for entry in failed if entry.condition not in smoke)
    for round_, group in grouped(judged, lambda entry: entry.round).items():
        patterns = grouped(group, lambda entry: entry.pattern)
        commonest = {
            name: _commonest(e.cause or e.ending for e in own) for name, own in patterns.items()
        }
        sentences = []
        for cause, names in grouped(patterns, commonest.__getitem__).items():
            causes = [entry.cause for name in names for entry in patterns[name]]
            if cause in _ADVICE:  # a study has causes, and a report, of its own
                share = f"{causes.count(cause):,} of {count(len(causes), 'failure')}"
                text = f"In {listed(names, most=5)} the commonest cause is {cause} ({share})."
                sentences.append((-causes.count(cause), f"{text} {_ADVICE[cause]}."))
        if sentences:
            yield " ".join(
                [f"Advice ({round_}):", *(text for _, text in sorted(sentences)[:_MOST])]
            )


def advice_on(causes: Sequence[str]) -> str:
    """The same advice, for a study that chooses the failures itself."""
    if not causes or (cause := _commonest(causes)) not in _ADVICE:
        return ""
    share = f"{causes.count(cause):,} of {count(len(causes), 'failure')}"
    return f"The commonest cause is {cause} ({share}). {_ADVICE[cause]}."


def _commonest(failures: Iterable[str]) -> str:
    """In a tie, one that says what to change."""
    causes = Counter(failures)
    return min(causes, key=lambda cause: (-causes[cause], cause == "unexplained", cause))
