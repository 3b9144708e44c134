import hashlib
import json
import re
from collections import Counter
from decimal import Decimal
from functools import cache
from pathlib import Path
from random import Random

import pytest
import reader
from builtin_suite import paths

import calculator
from calculator import work
from kestrel_bench.core.errors import UsageError
from kestrel_bench.suites.load import load_suite
from shops import LEVELS, command, folder, generate, padding, recipes, standard

each_level = pytest.mark.parametrize("level", LEVELS)
EASY_LEAVES_OUT = {
    "express",
    "heavy_surcharge",
    "restocking_cap",
    "refund_floor",
    "furniture_not_extended",
    "silver_discount",
}


@pytest.fixture(autouse=True)
def read_each_shop_once(monkeypatch):
    """`work` reads its figures afresh at every call, which would be half of this file's time."""
    read = cache(lambda text, from_json=calculator.Shop.from_json: from_json(json.loads(text)))
    monkeypatch.setattr(calculator.Shop, "from_json", lambda figures: read(json.dumps(figures)))


def texts(suite):
    return {doc.name: doc.text for doc in suite.documents}


def case_of(case):
    return {"function": case.function, "arguments": case.arguments}


def stands_in(figure, text):
    stated = re.escape(figure.text.removesuffix(".00")).replace(r"\ day", r"\ (?:more\ )?day")
    return re.search(rf"(?<![\d.]){stated}(?:\.00)?(?!\.?\d)", text)


def tree(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def check_question(question, suite):
    docs, worked = texts(suite), work(question.case, suite.figures)
    assert question.answer == worked.value != 0
    for figure in worked.figures:
        assert figure.doc in question.docs
        assert stands_in(figure, docs[figure.doc]), figure
    changing = {
        rule.doc
        for rule in worked.rules
        if work(question.case, suite.figures, rule.name).value != worked.value
    }
    assert changing == set(question.docs)
    words, listed = "\n".join(question.turns), "\n".join(docs[name] for name in question.docs)
    assert reader.needed_docs(question.turns[0]) == reader.needed_docs(words) == [*question.docs]
    assert reader.solve(words, listed) == question.answer
    if len(question.turns) > 1:
        assert reader.solve(question.turns[0], listed) not in (None, 0, question.answer)


@pytest.mark.parametrize("seed", range(200))
def test_a_shop_is_answered_in_full_from_its_text_alone(seed):
    level = [*LEVELS][seed % 3]
    suite = generate(seed, 32 if level == "easy" else 24, level)
    assert len({question.turns for question in suite.questions}) == len(suite.questions)
    for question in suite.questions:
        check_question(question, suite)
    module = {}
    exec(reader.write_code("\n".join(texts(suite).values())), module)
    for case in suite.coding.public + suite.coding.hidden:
        assert module[case.function](**case.arguments) == case.expected, case


@each_level
def test_a_reader_without_one_listed_document_is_wrong(level):
    suite = generate(7, 32, level)
    for question in suite.questions:
        for missing in question.docs:
            rest = "\n".join(text for name, text in texts(suite).items() if name != missing)
            assert reader.solve("\n".join(question.turns), rest) != question.answer


@each_level
def test_the_kinds_take_turns_and_there_are_twenty_templates(level):
    questions = generate(3, 40, level).questions
    kinds = ["turns" if len(q.turns) == 2 else len(q.docs) for q in questions]
    assert kinds == [1, 2, 3, "turns"] * 10
    assert len({question.template for question in questions}) >= 20
    assert generate(3, 9, level).questions == questions[:9]


def test_harder_levels_chain_more_rules():
    suites = [generate(1, 48, level) for level in LEVELS]
    easy, usual, hard = (
        sum(len(work(q.case, s.figures).rules) for q in s.questions) for s in suites
    )
    assert easy < usual < hard


def test_the_most_questions_of_the_level_with_the_fewest_are_all_different():
    assert len({question.turns for question in generate(1, 5000, "easy").questions}) == 5000


def test_an_easy_shop_is_short_and_in_whole_dollars():
    for seed in range(10):
        suite = generate(seed, 32, "easy")
        assert all(90 <= padding.tokens(doc.text) <= 190 for doc in suite.documents)
        assert all(question.answer % 1 == 0 for question in suite.questions)


@each_level
def test_no_value_hangs_on_a_half_cent_tie(level, monkeypatch):
    suites = [generate(seed, 24, level) for seed in range(10)]
    monkeypatch.setattr(calculator, "_cents", lambda amount: amount)
    for suite in suites:
        cases = map(case_of, suite.coding.public + suite.coding.hidden)
        for case in [*cases, *(question.case for question in suite.questions)]:
            assert abs(work(case, suite.figures).value * 100 % 1 - Decimal("0.5")) >= Decimal("0.1")


def test_fees_are_distinct_and_rise_with_zone_and_weight():
    for seed in range(200):
        shop = calculator.Shop.from_json(standard.STANDARD.figures(Random(seed)))
        fees = [fee for row in shop.base_fees for fee in row]
        assert len({*fees, shop.oversize_fee, shop.remote_fee, shop.heavy_fee_per_kg}) == 18
        for line in (*shop.base_fees, *zip(*shop.base_fees, strict=True)):
            assert list(line) == sorted(line)
        assert all(express < usual for usual, express in shop.transit_days)


def test_no_figure_of_the_built_in_shop_is_left_in_the_wording():
    for form in standard._forms():
        assert not re.findall(
            r"\d", re.sub(r"(?m)\{.*?\}(:00)?|Zone \d|^\d\. |24-hour", "", form.text)
        )


def test_edited_built_in_policies_are_refused_rather_than_misworded(tmp_path, monkeypatch):
    policies = tmp_path / "docs" / "policies"
    policies.mkdir(parents=True)
    for path in (standard.ROOT / "docs" / "policies").iterdir():
        (policies / path.name).write_bytes(path.read_bytes().replace(b"$85.00", b"$80.00"))
    monkeypatch.setattr(standard, "ROOT", tmp_path)
    with pytest.raises(UsageError, match=r"returns\.md must say \"capped at \$85\.00\""):
        standard._forms.__wrapped__()


def test_a_misspelt_recipe_is_an_error():
    with pytest.raises(ValueError, match="expres"):
        recipes.draw(["fee", "expres"], calculator.KESTREL.to_json(), 100, Random(0))


@each_level
@pytest.mark.parametrize("seed", range(3))
def test_hidden_cases_catch_the_loss_of_any_rule_that_the_documents_state(level, seed):
    suite = generate(seed, 1, level)
    caught = {
        rule
        for case in suite.coding.hidden
        for rule in case.rules
        if float(work(case_of(case), suite.figures, rule).value) != case.expected
    }
    assert set(calculator._RULES) - caught == (EASY_LEAVES_OUT if level == "easy" else set())
    cases = suite.coding.public + suite.coding.hidden
    assert len({case.name for case in cases}) == len({str(case_of(c)) for c in cases}) == len(cases)


def test_hidden_cases_catch_a_slip_in_any_figure():
    suite = generate(5, 1)
    for path in paths(suite.figures):
        for sign in (1, -1):
            figures = holder = json.loads(json.dumps(suite.figures))
            for key in path[:-1]:
                holder = holder[key]
            figure = Decimal(holder[path[-1]])
            holder[path[-1]] = str(figure + sign * Decimal(1).scaleb(figure.as_tuple().exponent))
            hidden = suite.coding.hidden
            assert any(float(work(case_of(c), figures).value) != c.expected for c in hidden), path


@each_level
def test_size_and_distractors_change_only_the_documents(level):
    plain, grown = generate(4, 24, level), generate(4, 24, level, 3000, 5)
    assert (plain.questions, plain.coding) == (grown.questions, grown.coding)
    assert plain.figures == grown.figures
    assert len(grown.documents) == 8
    for doc in grown.documents:
        assert abs(padding.tokens(doc.text) - 3000) <= 20
        own = texts(plain).get(doc.name, "").splitlines()
        assert [line for line in doc.text.splitlines() if line and line in own] == [
            line for line in own if line
        ]
    assert reader.write_code("\n".join(texts(grown).values())) == reader.write_code(
        "\n".join(texts(plain).values())
    )


def test_the_longest_padding_repeats_no_heading_and_speaks_of_no_figure_or_rule():
    plain = texts(generate(2, 1, "easy"))
    for doc in generate(2, 1, "easy", 32_000, 2).documents:
        added = doc.text.removeprefix(plain.get(doc.name, ""))
        assert max(Counter(re.findall(r"(?m)^## .*", added)).values()) == 1
        assert not re.search(r"[\d$%\[\]{}|]", added)
        rules = r"\b(fees?|refunds?|days?|free|costs?|discounts?|gold|silver|zones?|surcharges?)\b"
        assert not re.search(rules, added, re.IGNORECASE)


@each_level
def test_the_folder_loads_as_the_suite_in_memory(level, tmp_path, capsys):
    out = tmp_path / "new" / "shop"
    flags = f"--seed 9 --questions 30 --level {level} --doc-tokens 1200 --distractors 24"
    assert command([str(out), *flags.split()]) == 0
    loaded = load_suite(out)
    assert loaded == generate(9, 30, level, 1200, 24)
    assert loaded.notes == ()
    assert [name for name in tree(out) if name.endswith(".py")] == ["coding_task/kestrel.py"]
    assert [entry.name for entry in out.parent.iterdir()] == ["shop"]
    assert "30 questions" in capsys.readouterr().out


def test_the_same_seed_gives_the_same_bytes_and_another_seed_others(tmp_path):
    for name, seed in (("a", "1"), ("b", "1"), ("c", "2")):
        command([str(tmp_path / name), "--seed", seed, "--doc-tokens", "1500"])
    a, b, c = (tree(tmp_path / name) for name in "abc")
    assert a == b
    assert [name for name in a if a[name] == c[name]] == ["coding_task/kestrel.py"]


def test_a_seed_gives_the_same_tasks_on_every_python():
    files = folder.files(generate(1, 48))
    text = files["shop.json"] + files["questions.jsonl"] + files["hidden_tests/cases.json"]
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "3b7232ef25e96741"


def test_the_empty_folder_that_the_user_stands_in_is_filled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command([".", "--questions", "4"])
    assert load_suite(Path()) == generate(1, 4)
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("out", ["", "notes.txt", "notes.txt/shop", "link"])
def test_nothing_of_the_users_is_overwritten(out, tmp_path):
    (tmp_path / "notes.txt").write_bytes(b"mine")
    (tmp_path / "link").symlink_to("nowhere")
    with pytest.raises(UsageError, match=r"already in use|cannot write"):
        command([str(tmp_path / out), "--questions", "1"])
    assert tree(tmp_path) == {"notes.txt": b"mine"}


def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    files = folder.files
    monkeypatch.setattr(folder, "files", lambda suite: files(suite) | {"shop.json/under": ""})
    with pytest.raises(UsageError, match="cannot write"):
        command([str(tmp_path / "shop"), "--questions", "1"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "flag",
    ["--questions=0", "--questions=5001", "--doc-tokens=32001", "--distractors=25", "--seed=-1"],
)
def test_a_value_past_a_limit_is_refused_with_the_limit(flag, tmp_path):
    with pytest.raises(UsageError, match=r"not a whole number from \d+ to \d+"):
        command([str(tmp_path / "shop"), flag])
    assert not list(tmp_path.iterdir())


def test_a_size_below_the_rules_own_is_said_not_to_cut_them(tmp_path, capsys):
    command([str(tmp_path), "--questions", "1", "--doc-tokens", "300"])
    assert "rules are never cut" in capsys.readouterr().out
    assert load_suite(tmp_path) == generate(1, 1)
