"""What the page's words mean, for a reader who has not seen the manual."""

import re
from collections.abc import Iterable

from kestrel_bench.reports.tables import Table

PATTERNS = {
    "single": "One agent holds every document.",
    "skills": "One agent loads documents as it needs them.",
    "subagents": "A supervisor asks specialists who have one document each.",
    "handoffs": "Specialists pass one conversation between them.",
    "router": "One call picks specialists, and one step combines their reports.",
}
OUTCOMES = {
    "correct": "full marks",
    "error": "the server or harness failed; not scored",
    "stale": "played by older code; not scored",
    "unexplained": "wrong, and no check found why",
    "unclear": "code can't tell where it went wrong",
    "wrong_format": "right, but not in the form asked for",
    "doc_not_seen": "a needed document was never read",
    "specialist_cut_off": "a specialist hit the reply limit",
    "request_omitted": "a specialist was not told a fact",
    "request_changed": "a specialist was told a changed fact",
    "overridden": "a specialist's right answer was replaced",
    "arithmetic": "a sum was wrong",
    "wrong_cell": "a table was read in the wrong place",
    "invented_figure": "a figure was made up",
    "wrong_order": "rules were applied out of order",
    "rule_skipped": "a rule was left out",
    "fact_lost": "a figure was lost between agents",
    "never_saved": "no file was saved",
    "does_not_load": "the saved file can't be imported",
    "rules_failed": "the code fails some hidden tests",
    "no_answer": "it finished without an answer",
    "cut_off": "a reply hit the length limit",
    "step_limit": "it ran out of calls",
    "context_overflow": "too much text for the model",
    "empty": "the reply was empty",
    "refused": "the model or a filter refused",
    "bad_output": "a tool call could not be read",
}
_WORDS = {
    "episode": "An episode is one pattern's try at one task, and a call one request to the model.",
    "tokens": "A token is a word or part of one.",
    "points": "Points are percentage points.",
    "established": "Established means that luck is unlikely to explain the gap.",
    "p": "p is how often luck alone would give a gap this large; 0.05 or less counts.",
    "corrected": "Corrected means that it allows for how many pairs were compared.",
    "templates?": "A template is a kind of question, asked again with other figures.",
}


def explain(paragraphs: Iterable[str]) -> str:
    """A sentence for each term that these paragraphs use."""
    text = " ".join(paragraphs).lower()
    return " ".join(meaning for word, meaning in _WORDS.items() if re.search(rf"\b{word}\b", text))


def captioned(table: Table) -> str:
    """The table's caption, with what its intervals and causes mean."""
    text = table.caption
    if "95% CI" in table.columns:
        text += " 95% CI is the range in which the true figure probably lies."
    if named := set(re.findall(r"\w+", " ".join(map(str, table.columns.get("Causes", ()))))):
        text = " ".join(f"{name}: {what}." for name, what in OUTCOMES.items() if name in named)
    return text
