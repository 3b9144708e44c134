import ast
import re
from decimal import Decimal

import pytest
import reader
from builtin_suite import DOCS, HIDDEN, PUBLIC, QUESTIONS, paths, read

import calculator
from calculator import KESTREL, work

each_question = pytest.mark.parametrize("question", QUESTIONS, ids=lambda question: question["id"])


def stands_in(text, document):
    return re.search(rf"(?<![\d.]){re.escape(text)}(?!\d)", document) is not None


def test_there_are_four_questions_of_each_kind_in_order():
    assert [question["id"] for question in QUESTIONS] == [f"q{n:02}" for n in range(1, 17)]
    assert [len(question["turns"]) for question in QUESTIONS] == [1] * 12 + [2] * 4
    assert [len(question["docs"]) for question in QUESTIONS[:12]] == [1] * 4 + [2] * 4 + [3] * 4


@each_question
def test_the_answer_is_the_calculators_and_not_zero(question):
    assert Decimal(str(question["answer"])) == work(question["case"]).value != 0


@each_question
def test_the_listed_documents_are_those_that_change_the_answer(question):
    worked = work(question["case"])
    changing = {
        rule.doc
        for rule in worked.rules
        if work(question["case"], without=rule.name).value != worked.value
    }
    assert changing == set(question["docs"])
    assert {figure.doc for figure in worked.figures} <= changing


@each_question
def test_a_question_gives_away_neither_a_figure_nor_its_answer(question):
    words = " ".join(question["turns"])
    numbers = {Decimal(number) for number in re.findall(r"(?<!Zone )\b\d+(?:\.\d+)?", words)}
    worked = work(question["case"])
    assert not numbers & {worked.value, *(figure.value for figure in worked.figures)}


@each_question
def test_a_money_answer_is_no_amount_that_could_be_copied_from_a_document(question):
    assert not stands_in(f"${question['answer']:.2f}", "".join(DOCS.values()))


@pytest.mark.parametrize("question", QUESTIONS[12:], ids=lambda question: question["id"])
def test_a_follow_up_changes_the_answer_and_needs_no_new_document(question):
    first = question["turns"][0]
    assert reader.needed_docs(first) == question["docs"]
    answer = reader.solve(first, "".join(DOCS.values()))
    assert answer not in (None, 0, Decimal(str(question["answer"])))


def test_every_figure_used_stands_in_its_document():
    for case in [question["case"] for question in QUESTIONS] + PUBLIC + HIDDEN:
        for figure in work(case).figures:
            assert stands_in(figure.text, DOCS[figure.doc]), figure


def test_a_gold_electronics_return_is_late_by_the_returns_policy_alone():
    case = QUESTIONS[8]["case"]
    assert (case["arguments"]["tier"], case["arguments"]["category"]) == ("gold", "electronics")
    assert work(case, without="gold_extra_days").value == 0


def test_descriptions_hold_no_figure():
    for text in DOCS.values():
        assert re.match(r"---\ndescription: [^\d\n:]+\n---\n", text)


def test_shipping_speaks_of_members_only_to_say_who_owns_their_discounts():
    (line,) = [line for line in DOCS["shipping"].splitlines() if "member" in line.lower()]
    assert "Membership team" in line
    assert line.count(".") == 1


def test_there_are_5_public_and_60_hidden_cases_all_different():
    assert (len(PUBLIC), len(HIDDEN)) == (5, 60)
    assert len({case["name"] for case in PUBLIC + HIDDEN}) == 65
    assert len({str(case["arguments"]) for case in PUBLIC + HIDDEN}) == 65


def test_cases_are_the_calculators():
    for case in PUBLIC + HIDDEN:
        worked = work(case)
        assert Decimal(str(case["expected"])) == worked.value, case["name"]
        assert type(case["expected"]) is (int if case["function"] == "delivery_days" else float)
        assert case["rules"] == [rule.name for rule in worked.rules]


def test_cases_fit_the_starters_signatures():
    signatures = {
        node.name: [argument.arg for argument in node.args.args]
        for node in ast.parse(read("coding_task/kestrel.py")).body
        if isinstance(node, ast.FunctionDef)
    }
    for case in PUBLIC + HIDDEN:
        assert list(case["arguments"]) == signatures[case["function"]]


def test_the_only_value_near_half_a_cent_is_a_tie_that_floats_hold_exactly(monkeypatch):
    monkeypatch.setattr(calculator, "_cents", lambda amount: amount)
    cases = [question["case"] for question in QUESTIONS] + PUBLIC + HIDDEN
    values = [work(case).value for case in cases]
    near = [value for value in values if abs(value * 100 % 1 - Decimal("0.5")) < Decimal("0.1")]
    assert near == [18.75 * 0.94] == [18.75 - 18.75 * 0.06] == [18.75 * (1 - 0.06)]


@pytest.mark.parametrize("rule", calculator._RULES)
def test_leaving_out_any_one_rule_fails_a_hidden_case(rule):
    assert any(float(work(case, without=rule).value) != case["expected"] for case in HIDDEN)


@pytest.mark.parametrize("path", paths(KESTREL.to_json()), ids=str)
@pytest.mark.parametrize("sign", [1, -1])
def test_changing_any_one_figure_by_its_last_digit_fails_a_hidden_case(path, sign):
    figures = holder = KESTREL.to_json()
    for key in path[:-1]:
        holder = holder[key]
    figure = Decimal(holder[path[-1]])
    holder[path[-1]] = str(figure + sign * Decimal(1).scaleb(figure.as_tuple().exponent))
    assert any(float(work(case, figures).value) != case["expected"] for case in HIDDEN)
