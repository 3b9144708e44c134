"""What each cause of failure means, and what to change."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from kestrel_bench.core.text import count, listed
from kestrel_bench.reports.entries import Entry, grouped
from kestrel_bench.reports.verdict import smoke_conditions

# Each outcome's meaning, and the advice if it is the commonest. Some are only in older logs.
OUTCOMES = {
    "correct": ("full marks", ""),
    "unsure": ("code could not mark it; `review` settles it", ""),
    "error": ("the server or the code failed; not scored", ""),
    "unfinished": ("the budget stopped it; not scored", ""),
    "stale": ("played by older code; not scored", ""),
    "unclear": ("code can't tell where it went wrong", ""),
    "unexplained": ("wrong, and no check found why", "`explain` finds out by experiment"),
    "wrong_format": ("right, but not in the form asked for", "Read the answer more leniently"),
    "doc_not_seen": ("a needed document was never read", "Load the documents in code"),
    "specialist_cut_off": ("a specialist hit the reply limit", "Ask for shorter reports"),
    "request_omitted": ("a specialist was not told a fact", "Pass on the user's own words"),
    "request_changed": ("a specialist was told a changed fact", "Pass on the user's own words"),
    "overridden": ("a specialist's right answer was replaced", "Return its answer as it is"),
    "arithmetic": ("a sum was wrong", "Give the agent a calculator tool"),
    "wrong_cell": ("a table was read in the wrong place", "Write each row as a sentence"),
    "invented_figure": ("a figure was made up", "Ask for quotes, and check them in code"),
    "wrong_order": ("rules were applied out of order", "Number the steps in one place"),
    "rule_skipped": ("a rule was left out", "Give the model a checklist, or put the rules in code"),
    "fact_lost": ("a figure was lost between agents", "Make each handoff state its figures"),
    "never_saved": ("no file was saved", "Ask again until the file is saved"),
    "does_not_load": ("the saved file can't be imported", "Give the model the import error"),
    "rules_failed": ("the code fails some hidden tests", "Add a public test for each rule"),
    "no_answer": ("it finished without an answer", "Ask again when a reply has no answer"),
    "cut_off": ("a reply hit the length limit", "Raise --max-tokens, unless it repeats itself"),
    "step_limit": ("it ran out of calls", "Stop a repeated call in code"),
    "context_overflow": ("too much text for the model", "Serve it with a larger context"),
    "empty": ("the reply was empty", "Check the model's chat template"),
    "refused": ("the model or a filter refused", "Find what sets off the refusal"),
    "bad_output": ("a tool call could not be read", "Check the server's tool parser"),
}
# What `explain` measured, for each place that points can be won back from.
_GAINS = {
    "documents": "With the right documents",
    "handoff": "With one fresh agent that holds only the needed documents",
    "form": "With its answers accepted in another form",
}
_MOST = 5  # sentences of one kind, in one round


def advice_of(entries: Sequence[Entry]) -> Iterator[str]:
    """A paragraph for each round: the measured gains if `explain` ran, or else the causes."""
    smoke = smoke_conditions(entries)
    judged = (e for e in entries if e.score is not None and e.condition not in smoke)
    for round_, group in grouped(judged, lambda entry: entry.round).items():
        patterns = grouped(group, lambda entry: entry.pattern)
        failed = {n: [e for e in own if not (e.correct or e.unsure)] for n, own in patterns.items()}
        if sentences := list(_gains(patterns))[:_MOST] or list(_by_cause(failed))[:_MOST]:
            yield " ".join([f"Advice ({round_}):", *sentences])


def advice_on(causes: Sequence[str], where: str = "The") -> str:
    """The commonest of these causes, with what it means and what to change."""
    meaning, advice = OUTCOMES.get(cause := _commonest(causes), ("", ""))
    share = f"{causes.count(cause):,} of {count(len(causes), 'failure')}"
    return advice and f"{where} commonest cause is {cause}: {meaning} ({share}). {advice}."


def _gains(patterns: dict[str, list[Entry]]) -> Iterator[str]:
    lost = Counter((name, e.lost_to) for name, own in patterns.items() for e in own)
    for (name, place), number in lost.most_common():
        if place in _GAINS:
            own = patterns[name]
            more = "at least " * any(not (e.correct or e.unsure or e.lost_to) for e in own)
            yield f"{_GAINS[place]}, {name} would have got {more}{number:,} more of {len(own):,}."


def _by_cause(failed: dict[str, list[Entry]]) -> Iterator[str]:
    """Patterns that share their commonest cause share a sentence."""
    causes = {name: [e.cause or e.ending for e in own] for name, own in failed.items() if own}
    alike = grouped(causes, lambda name: _commonest(causes[name])).values()
    for names in sorted(alike, key=lambda names: -sum(len(causes[name]) for name in names)):
        pooled = [cause for name in names for cause in causes[name]]
        if sentence := advice_on(pooled, f"In {listed(names, most=5)} the"):
            yield sentence


def _commonest(failures: Iterable[str]) -> str:
    """In a tie, one that says what to change."""
    causes = Counter(failures)
    return min(causes, key=lambda c: (-causes[c], c == "unexplained", c), default="")
