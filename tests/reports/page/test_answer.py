import pytest
from logs import scores, summary_of

from kestrel_bench.reports.page.answer import answers_of

ALL, MOST, NONE = [1] * 12, [1] * 11 + [0], [0] * 12


@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        ({"a": NONE, "b": ALL}, ["b", "Sure"]),
        ({"a": ALL, "b": MOST, "c": NONE}, ["a", "Partly sure"]),
        ({"a": ALL, "b": MOST}, ["a", "Not sure"]),
        ({"a": ALL, "b": ALL, "c": NONE}, ["a or b", "Sure"]),
        ({"a": MOST}, ["a", "Not known"]),
        ({"a": NONE, "b": NONE}, []),
        ({"a": [1, 1], "b": [0, 0]}, []),
        ({"a": [1, 1, 1, 0, 0], "b": [1, 1, 0, None, None]}, []),
    ],
)
def test_the_answer_claims_no_more_than_the_verdict(tmp_path, marks, expected):
    lines = [line for name, own in marks.items() for line in scores(name, own)]
    found = [tile.answer for _, tiles in answers_of(summary_of(tmp_path, lines)) for tile in tiles]
    assert found[:2] == expected


def test_the_cost_names_a_cheaper_pattern_and_never_guesses(tmp_path):
    for tokens, answer, reason in [
        (900, "900 tokens a task", "110, by b"),
        (None, "Unknown", "no"),
    ]:
        lines = [*scores("a", ALL, tokens=tokens), *scores("b", NONE)]
        [(_, (_, _, cost))] = answers_of(summary_of(tmp_path, lines))
        assert cost.answer == answer and reason in cost.reason
