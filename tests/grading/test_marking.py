"""The ANSWER: rule."""

import json
from decimal import Decimal

import pytest
from builtin_suite import read
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import in_order, play

import bench
from kestrel_bench.core.replies import without_reasoning

FORMS = [
    tuple(json.loads(line).values()) for line in read("tests/grading/answers.jsonl").splitlines()
]
FORMS += [
    ("ANSWER: -$6.50", "-6.50"),
    ("ANSWER: $-6.50", "-6.50"),
    ("ANSWER: \N{MINUS SIGN}6", "-6"),
    ("ANSWER: .5", "0.5"),
    ("ANSWER: 12%", "12"),
    ("ANSWER: 8kg", "8"),
    ("ANSWER: 28.40 (USD)", "28.40"),
    ("### ANSWER: 28.40", "28.40"),
    ("<think>ANSWER: 1</think>\nANSWER: 2", "2"),
    ("ANSWER: --6", None),
    ("ANSWER: 0,284", None),
    ("ANSWER: 1,2345", None),
    ("ANSWER: 1 204", None),
    ("ANSWER: 5 thousand", None),
    ("ANSWER: 5k", None),
    ("ANSWER: 5 or six", None),
    ("ANSWER: 3-5 days", None),
    ("ANSWER: 1e3", None),
    ("ANSWER: 2*8", None),
    ("ANSWER: 14.40 + 14 = 28.40", None),
    ("ANSWER:\n28.40", None),
    ("The wrong ANSWER: 28.40", None),
]
seeded = settings(derandomize=True, deadline=None)


@pytest.mark.parametrize(("reply", "reads_as"), FORMS)
def test_forms_of_the_last_line(reply, reads_as):
    assert bench.read_number(without_reasoning(reply)) == (reads_as and Decimal(reads_as))


@seeded
@given(
    st.decimals(-(10**7), 10**7, places=2),
    st.sampled_from(["ANSWER: {}", "**Answer:** ${:,}", "ANSWER: {} dollars.", "`ANSWER: {:,}`\n"]),
    st.text(st.characters(exclude_characters="<")),
)
def test_any_amount_is_read_back_after_any_working(amount, form, working):
    assert bench.read_number(f"{working}\n{form.format(amount)}") == amount


@seeded
@given(st.text("0123456789.,-$ *()ek"))
def test_a_number_that_is_read_has_exactly_the_digits_that_were_written(text):
    number = bench.read_number(f"ANSWER: {text}")
    written = "".join(filter(str.isdigit, text))
    assert number is None or int("".join(filter(str.isdigit, f"{number:f}"))) == int(written)


@pytest.mark.parametrize(
    ("reply", "score", "ending"),
    [
        ({"content": "ANSWER: 28.405"}, 1, "answered"),
        ({"content": "ANSWER: 28.406"}, 0, "answered"),
        ({"content": "ANSWER: " + "9" * 400}, 0, "answered"),
        ({"content": "It is $28.40."}, 0, "no_answer"),
        ({"content": "ANSWER: 28.40", "finish": "length"}, 0, "cut_off"),
    ],
)
def test_an_answer_counts_within_half_a_cent_unless_cut_off(tmp_path, reply, score, ending):
    record = play(tmp_path, "--pattern", "single", "--only", "q05", respond=in_order(reply)).record
    assert (record["score"], record["ending"]) == (score, ending)
