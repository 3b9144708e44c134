# ruff: noqa: RUF001
"""The ANSWER: rule."""

import json
import random
from decimal import Decimal

import pytest
from builtin_suite import read
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import in_order, play

import bench
from kestrel_bench.core.replies import without_reasoning
from kestrel_bench.core.suite import Question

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
    ("ANSWER: 20 + 8 → TL 28", "28"),
    ("ANSWER: 28, halved", None),
    ("ANSWER: 28 (scratch that)", None),
    ("ANSWER: 2 quintillion", None),
    ("ANSWER: 28 — that is the fee", "28"),
    ("ANSWER: $28 — the total cost", "28"),
    ("ANSWER: --6", None),
    ("ANSWER: 0,284", None),
    ("ANSWER: 1,2345", None),
    ("ANSWER: 1 204", "1204"),
    ("ANSWER: 5 thousand", "5000"),
    ("ANSWER: 5k", "5000"),
    ("ANSWER: 5 or six", None),
    ("ANSWER: 3-5 days", None),
    ("ANSWER: 1e3", None),
    ("ANSWER: 2*8", None),
    ("ANSWER: 14.40 + 14 = 28.40", "28.40"),
    ("ANSWER:\n28.40", "28.40"),
    ("### Final Answer\n\n\\[\n\\boxed{28.40}\n\\]", "28.40"),
    ("30 less 2 is 28. Answer: 28", "28"),
    ("The wrong ANSWER: 28.40", None),
]
seeded = settings(derandomize=True, deadline=None)


def read_number(text, asked="How much?"):
    return bench.mark(text, Question("q", (asked,), Decimal(0)))[0]


def passes(text, number, asked="How much?"):
    return bench.mark(text, Question("q", (asked,), Decimal(number)))[1]


def is_right(text, *accepted):
    return bench.mark(text, Question("q", ("Which?",), accepted))[1]


@pytest.mark.parametrize(("reply", "reads_as"), FORMS)
def test_forms_of_the_last_line(reply, reads_as):
    assert read_number(without_reasoning(reply)) == (reads_as and Decimal(reads_as))


@seeded
@given(
    st.decimals(-(10**7), 10**7, places=2),
    st.sampled_from(["ANSWER: {}", "**Answer:** ${:,}", "ANSWER: {} dollars.", "`ANSWER: {:,}`\n"]),
    st.text(st.characters(exclude_characters="<")),
)
def test_any_amount_is_read_back_after_any_working(amount, form, working):
    assert read_number(f"{working}\n{form.format(amount)}") == amount


@seeded
@given(st.text("0123456789.,-$ *()e"))
def test_a_number_that_is_read_has_exactly_the_digits_that_were_written(text):
    number = read_number(f"ANSWER: {text}")
    written = "".join(filter(str.isdigit, text))
    assert number is None or int("".join(filter(str.isdigit, f"{number:f}"))) == int(written)


@pytest.mark.parametrize(
    ("reply", "score", "ending"),
    [
        ({"content": "ANSWER: 28.405"}, 1, "answered"),
        ({"content": "ANSWER: 28.406"}, 0, "answered"),
        ({"content": "ANSWER: " + "9" * 400}, 0, "no_answer"),
        ({"content": "It is $28.40."}, 0, "no_answer"),
        ({"content": "ANSWER: 28.40", "finish": "length"}, 0, "cut_off"),
    ],
)
def test_an_answer_counts_within_half_a_cent_unless_cut_off(tmp_path, reply, score, ending):
    record = play(tmp_path, "--pattern", "single", "--only", "q05", respond=in_order(reply)).record
    assert (record.score, record.ending) == (score, ending)


@pytest.mark.parametrize(
    ("remark", "score"),
    [
        ("(no discount applies)", 1),
        ("- no discount", 1),
        ("(including the restocking fee)", 1),
        ("(no, wait)", 0),
        ("(plus the surcharge)", 0),
    ],
)
def test_against_the_calculator_a_reason_after_the_right_number_costs_nothing(
    tmp_path, remark, score
):
    respond = in_order({"content": f"ANSWER: $28.40 {remark}"})
    record = play(tmp_path, "--pattern", "single", "--only", "q05", respond=respond).record
    assert (record.score, record.unsure) == (score, False)


LINES = ["ANSWER: {}", "**ANSWER:** {}", "**Final Answer: {}**", "__Answer__: {}", "> - ANSWER: {}"]
LINES += ["### ✅ Final answer: {}", "`ANSWER: {}`", "```\nANSWER: {}\n```", "1. *Answer:* {}."]
LINES += ["\\[\n\\boxed{{\\text{{ANSWER: }} {}}}\n\\]", "<b>ANSWER:</b> {}", "| ANSWER | {} |"]
LINES += ["ANSWER：{}。", "The final answer is {}", "ANSWER: {}<|im_end|>", "ANSWER: ~~7~~ {} 🎉"]
WRAPS = ["{}", "**{}**", "_{}_", "`{}`", "<{}>", "({})", "[{}]", '"{}"', "“{}”", "【{}】"]
WRAPS += ["\\boxed{{{}}}", "\\(\\mathbf{{{}}}\\)", "\\text{{{}}}", "<em>{}</em>"]
UNITS = [
    "{}",
    "${}",
    "\\${}",
    "{} €",
    "USD {}",
    "Rs. {}",
    "{}元",
    "{} 个工作日",
    "{} рублей",
    "{}%",
]
UNITS += ["{} días hábiles", "{} m²", "{} दिन", "{} 千克", "{}원", "{} ريال", "≈ {}"]
UNITS += ["The fee is ${}", "3 × 4 - 1 = {}", "{}\\,\\text{{kg}}"]
CHANGES = ["not {}", "{} or 7", "7 or {}", "{}?", "~~{}~~", "\\cancel{{{}}}", "{} is wrong", "{}/7"]
CHANGES += ["maybe {}", "不是{}", "{} oder sieben", "<del>{}</del>", "{} ❌", "{}, 7"]
SCALES = [
    "{} dozen",
    "{} thirds",
    "${}M",
    "{}k",
    "£{}m",
    "{} bn",
    "{} trillion",
    "₹{} lakh",
    "{}万",
]
SCALES += ["{} millones", "{} Mio. €", "{} млн", "{} тысячи", "{} करोड़", "{}만 원", "{} مليون"]
SCALES += ["{} cents", "{}¢", "{}p", "{}²", "{}^2", "{}<sup>2</sup>", "{}½", "{} and a half", "{}+"]
SCALES += ["{}-7", "{} to 7", "up to {}", "at least {}", "≥ {}", "x >= {}", "x != {}", "minus {}"]
SCALES += ["\\frac{{{}}}{{7}}", "\\sqrt{{{}}}", "{}e3", "{} plus tax", "half of {}", "{} = 7 + 1"]
SCALES += ["${} - $X", "{} − y", "{} / N", "{} - [postage]", "{} dollars - the return shipping fee"]
SCALES += ["{} (- postage)", "${} - shipping_cost", "${} - Shipping cost for the zone"]


def wrapped(rng, value):
    for wrap in rng.sample(WRAPS, rng.randrange(3)):
        value = wrap.format(value)
    return "Some working: 7.\n" + rng.choice(LINES).format(value)


def test_no_wrapping_hides_a_right_answer_or_passes_a_wrong_one():
    rng = random.Random(14)
    for _ in range(600):
        number = Decimal(rng.randrange(800, 10**6)).scaleb(-rng.choice([0, 2]))
        digits, word = rng.choice([f"{number}", f"{number:,}"]), rng.choice(["North", "Zone B"])
        reply = wrapped(rng, rng.choice(UNITS).format(digits))
        assert passes(reply, number) and passes(reply, number + 1) is False, reply
        reply = wrapped(rng, rng.choice(CHANGES + SCALES).format(digits))
        assert not passes(reply, number), reply
        reply = wrapped(rng, word)
        assert is_right(reply, word) and not is_right(reply, "South"), reply
        reply = wrapped(rng, rng.choice(CHANGES).format(word))
        assert not is_right(reply, word), reply


@pytest.mark.parametrize(
    ("asked", "given", "expected", "mark"),
    [
        ("What is the fee?", "40 cents", 40, None),
        ("What is the fee, in cents?", "40 cents", 40, True),
        ("What is the fee, in dollars?", "€40", 40, False),
        ("What is the limit, in millions?", "$2 million", 2, True),
        ("How many business days?", "Five working days", 5, True),
        ("How many business days?", "5 calendar days", 5, None),
        ("How many business days?", "5 weeks", 5, False),
    ],
)
def test_the_question_may_name_the_unit(asked, given, expected, mark):
    assert passes(f"ANSWER: {given}", expected, asked) is mark


@pytest.mark.parametrize(
    ("text", "other"),
    [("A*", "A"), ("C#", "C"), ("<5 kg", "5 kg"), ("10²", "102"), ("a_b", "ab")],
)
def test_signs_that_belong_to_a_text_are_kept(text, other):
    assert is_right(f"**ANSWER:** {text}", text)
    assert not is_right(f"ANSWER: {other}", text) and not is_right(f"ANSWER: {text}", other)


@pytest.mark.parametrize("filler", ["*", "$", "\\text{", "<b>", "(", "_", "1,", "~", "$\\ab"])
@pytest.mark.parametrize("times", [150, 200_000])
def test_a_line_of_markup_is_no_answer_and_does_not_hang(filler, times):
    assert read_number(f"ANSWER: 1{filler * times}1 or 2") is None
    assert not bench.last_line(f"1{filler * times}1", "ROUTE")


def test_tables_show_how_much_of_a_gap_is_only_form(tmp_path):
    for name, reply, shown in (("a", "It is $28.40.", True), ("b", "ANSWER: 28.40", False)):
        flags = ("--pattern", "single", "--only", "q05")
        folder = play(tmp_path / name, *flags, respond=in_order({"content": reply})).folder
        (row,) = json.loads((folder / "summary.json").read_text("utf-8"))["rows"]
        assert (row["correct"], row["right_form_aside"]) == (int(not shown), 1)
        assert ("Right, form aside" in (folder / "README.md").read_text("utf-8")) == shown
