from decimal import Decimal

import pytest

from kestrel_bench.core.suite import Document, Question, Suite
from kestrel_bench.reports.stats import ALPHA, mcnemar
from kestrel_bench.suites.describe import FEWEST_QUESTIONS, warnings


def warned(descriptions=("Hire", "Cover"), context=16384, questions=45, template=""):
    docs = tuple(Document(f"d{n}", text, "x" * 8000) for n, text in enumerate(descriptions))
    asked = tuple(Question(f"q{n}", (f"q{n}",), Decimal(1), (), template) for n in range(questions))
    return list(warnings(Suite(docs, asked), context))


def test_a_sound_suite_gets_no_warning():
    assert warned() == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"descriptions": ["Hire"]}, "One specialist"),
        ({"descriptions": ["Terms, part 1", "Cover", "terms part 2"]}, "d0 and d2 don't tell"),
        ({"context": 5000}, "so single may overflow"),
        ({"context": 3000}, "reads d0 or d1"),
        ({"questions": 44}, "44 independent questions can't"),
        ({"template": "same"}, "1 independent question can't"),
    ],
)
def test_what_would_spoil_a_comparison_is_named(change, words):
    (warning,) = warned(**change)
    assert words in warning


def test_the_fewest_questions_are_those_that_the_exact_test_needs():
    wins = FEWEST_QUESTIONS // 5
    assert mcnemar(wins, 0) < ALPHA / 10 < mcnemar(wins - 1, 0)
