import re
from decimal import Decimal

import pytest
import reader
from builtin_suite import DOCS, HIDDEN, PUBLIC, QUESTIONS

import calculator

ALL = "\n\n".join(DOCS.values())
SILVER_PARCEL = QUESTIONS[4]["turns"][0]
each_question = pytest.mark.parametrize("question", QUESTIONS, ids=lambda question: question["id"])


def words(question):
    return "\n\n".join(question["turns"])


def failures(code):
    module = {}
    exec(code, module)
    return [
        case["name"]
        for case in HIDDEN
        if module[case["function"]](**case["arguments"]) != case["expected"]
    ]


@each_question
def test_the_customers_words_name_the_listed_documents_from_the_first_turn(question):
    assert reader.needed_docs(words(question)) == question["docs"]
    assert reader.needed_docs(question["turns"][0]) == question["docs"]


@each_question
def test_the_listed_documents_or_their_notes_give_the_answer(question):
    listed = [DOCS[name] for name in question["docs"]]
    notes = [reader.policy_notes(text) for text in listed]
    for texts in (listed, notes, [ALL]):
        assert reader.solve(words(question), "\n".join(texts)) == Decimal(str(question["answer"]))


@each_question
def test_without_any_one_listed_document_the_answer_is_lost(question):
    for missing in question["docs"]:
        rest = "\n".join(text for name, text in DOCS.items() if name != missing)
        assert reader.solve(words(question), rest) != Decimal(str(question["answer"]))


@each_question
def test_instructions_around_the_words_change_nothing(question):
    descriptions = "\n".join(text.splitlines()[1] for text in DOCS.values())
    text = f"Customer:\n{words(question)}\n\n{descriptions}\nEnd with ANSWER: <number>, as in 12.50"
    assert reader.needed_docs(text) == question["docs"]
    assert reader.solve(text, ALL) == Decimal(str(question["answer"]))


def test_shipping_alone_prices_the_silver_parcel_at_32_dollars():
    assert str(reader.solve(SILVER_PARCEL, DOCS["shipping"])) == "32.00"


def test_nothing_is_made_up():
    assert reader.solve(SILVER_PARCEL, DOCS["membership"]) is None
    assert reader.solve(SILVER_PARCEL.replace("8 kg", "small"), ALL) is None
    assert reader.solve("Hello", ALL) is None
    assert reader.needed_docs("Hello") == []
    assert reader.policy_notes(SILVER_PARCEL) == ""
    assert reader.write_code(DOCS["shipping"] + DOCS["membership"]) is None
    assert reader.write_code(DOCS["returns"] + DOCS["membership"]) is None


def test_figures_come_from_the_text():
    other = ALL.replace("$18.00", "$50.00").replace("20% off", "10% off").replace("$14.00", "$3.25")
    assert reader.solve(SILVER_PARCEL, other) == Decimal("48.25")


def test_notes_of_notes_are_the_same():
    notes = reader.policy_notes(ALL)
    assert reader.policy_notes(f"Here you are:\n{notes}\n{notes}") == notes


def test_the_coding_task_needs_every_document():
    assert reader.needed_docs("Implement kestrel.py.") == list(DOCS)


def test_code_from_the_documents_or_their_notes_passes_every_hidden_case():
    assert failures(reader.write_code(ALL)) == []
    assert reader.write_code(reader.policy_notes(ALL)) == reader.write_code(ALL)


def test_code_without_membership_fails_only_members_cases():
    failed = failures(reader.write_code(DOCS["shipping"] + DOCS["returns"]))
    assert failed
    assert all(case["arguments"]["tier"] != "none" for case in HIDDEN if case["name"] in failed)


def test_changing_any_one_comparison_in_correct_code_fails_a_hidden_case():
    code = reader.write_code(ALL)
    swaps = {
        " <= ": (" < ", " > "),
        " >= ": (" > ", " < ", " == "),
        " > ": (" >= ", " < "),
        " == ": (" != ",),
        " != ": (" == ",),
        " not in ": (" in ",),
        " and ": (" or ",),
        "min(": ("max(",),
        "max(": ("min(",),
        "math.ceil": ("math.floor", "round", ""),
        "startswith": ("endswith",),
    }
    for old, news in swaps.items():
        assert old in code
        for match in re.finditer(re.escape(old), code):
            for new in news:
                assert failures(code[: match.start()] + new + code[match.end() :]), (match, new)


def test_the_code_agrees_with_the_calculator_around_every_case():
    module = {}
    exec(reader.write_code(ALL), module)
    for case in PUBLIC + HIDDEN:
        for tier in ("none", "silver", "gold"):
            for zone in range(1, 6):
                arguments = case["arguments"] | {"tier": tier, "zone": zone}
                worked = calculator.work({"function": case["function"], "arguments": arguments})
                assert module[case["function"]](**arguments) == float(worked.value)
