import json
import os
import random
import re
import shutil
import unicodedata
from contextlib import nullcontext
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest
from scripted import in_order, play

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.suite import DEFAULT_BUSINESS, Case, Document, Question
from kestrel_bench.suites import documents, questions
from kestrel_bench.suites.answers import readings, same_text
from kestrel_bench.suites.describe import describe
from kestrel_bench.suites.load import fingerprint, load_suite

ROOT = Path(__file__).resolve().parents[2]
CSV = 'id,question,answer,docs\na,"Café, €?",1234.5,hire\nb,Where?,Zürich,\n'
JSONL = (
    '{"id": "a", "question": "Café, €?", "answer": 1234.5, "docs": ["hire"]}\n'
    '{"id": "b", "turns": ["Where?"], "answer": "Zürich"}\n'
)
CLEAN = (
    Question("a", ("Café, €?",), Decimal("1234.5"), ("hire",)),
    Question("b", ("Where?",), ("Zürich",)),
)
CASE = {"name": "one", "function": "fee", "arguments": {"kg": 1}, "expected": 4.0, "rules": ["r"]}
CODING = {
    "coding_task/kestrel.py": "raise SystemExit('a suite is data')\n",
    "coding_task/cases.json": json.dumps([CASE]),
    "hidden_tests/cases.json": json.dumps([CASE]),
}


@pytest.fixture
def load(tmp_path_factory):
    """Load a small suite with these files added or, for None, left out."""

    def build(files):
        folder = tmp_path_factory.mktemp("suite")
        asks = {} if any(name.lower().startswith("q") for name in files) else {"questions.csv": CSV}
        for name, data in {"docs/hire.md": "# Hire\n", **asks, **files}.items():
            if data is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return load_suite(folder)

    return build


def answers(*cells):
    return {
        "questions.csv": "question;answer\n" + "".join(f"q{i};{c}\n" for i, c in enumerate(cells))
    }


def test_the_repository_is_the_built_in_suite():
    suite = load_suite(ROOT)
    assert [doc.name for doc in suite.documents] == ["membership", "returns", "shipping"]
    assert (len(suite.questions), len(suite.coding.public), len(suite.coding.hidden)) == (16, 5, 60)
    assert suite.business == DEFAULT_BUSINESS
    assert all(question.case for question in suite.questions)


def test_the_example_is_read_as_the_manual_shows():
    shown = describe(load_suite(ROOT / "examples" / "bike_hire"))
    assert shown in (ROOT / "docs" / "suites.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_encoding_and_line_ends_change_nothing(load, encoding, end):
    for name, text in (("questions.csv", CSV), ("questions.jsonl", JSONL)):
        files = {name: text, "docs/hire.md": "---\ndescription: é\n---\n“Größe“\n5 €\n", **CODING}
        files["suite.yaml"] = "business: a café\n"
        saved = {key: value.replace("\n", end).encode(encoding) for key, value in files.items()}
        assert load(saved) == load(files)
        assert load(saved).questions == CLEAN


@pytest.mark.parametrize(
    "text",
    [
        'My questions, "draft\n\n' + CSV + "\n,,,\n# end\n",
        "sep=;\nID;Question;Expected answer (€);Documents\n"
        "a;Café, €?;1.234,50 €;Hire.md\nb;Where?;Zürich",
        "answer\tdocs\tid\tquestion\n$1,234.50\tdocs/hire.md\ta\tCafé,\xa0€?\nZürich\t\tb\tWhere?\n",
        ",id,turns,answer,docs\n0,a,\"['Café, €?']\",1234.5,['hire']\n1,b,Where?,Zürich,[]\n",
        'id, question, answer, docs\na, "Café, €?", 1234.5, hire,\nb, Where?, Zürich, ,\n',
        "```csv\n" + CSV + CSV.partition("\n")[0] + "\n```\n",
        unicodedata.normalize("NFD", CSV),
    ],
)
def test_a_csv_as_people_save_it_is_read_like_a_clean_one(load, text):
    assert tuple(replace(q, unit="") for q in load({"Questions.CSV": text}).questions) == CLEAN


@pytest.mark.parametrize(
    "text",
    [
        "# mine\n\n" + JSONL.replace("}\n", "},\n\n"),
        json.dumps([json.loads(line) for line in JSONL.splitlines()], indent=2),
        JSONL.replace("1234.5", '"$1,234.50"').replace('"answer"', '"Answer"'),
        JSONL.replace("1234.5", "[1234.5]").replace('["hire"]', '"hire"'),
    ],
)
def test_jsonl_as_people_save_it_is_read_like_a_clean_one(load, text):
    assert tuple(replace(q, unit="") for q in load({"questions.jsonl": text}).questions) == CLEAN


def test_answers_are_numbers_unless_they_are_codes_or_words(load):
    numbers = {
        "-$5": "-5",
        "'-5": "-5",
        "\u22125,5": "-5.5",
        "($12.50)": "-12.50",
        "12.50-": "-12.50",
        "1 234,5 kr": "1234.5",
        "CHF 1'234.50": "1234.50",
        "₹1,23,456": "123456",
        "$1,234": "1234",
        "0,125": "0.125",
        ".5": "0.5",
        "0": "0",
        "12%": "12",
        "1.2E+03": "1200",
        "\u0661\u0662": "12",
    }
    texts = ["007", "1E5", "5 days", "1.2.3", "2024-01-02", "3-5", "10²", "1/2", "1" * 16, "12 34"]
    forced = {'"[""1.10""]"': ("1.10",), '="98101"': ("98101",), "a | b": ("a", "b")}
    suite = load(answers(*numbers, *texts, *forced))
    expected = [*map(Decimal, numbers.values()), *((text,) for text in texts), *forced.values()]
    assert [question.answer for question in suite.questions] == expected


@pytest.mark.parametrize(
    ("cell", "evidence", "value"),
    [("1,234", "2.5", "1234"), ("1,234", "2,5", "1.234"), ("1.234", "2,50 €", "1234")],
)
def test_other_answers_settle_an_ambiguous_number(load, cell, evidence, value):
    assert load(answers(cell, evidence)).questions[0].answer == Decimal(value)


def test_a_number_written_in_any_convention_is_read_back():
    rng = random.Random(1)
    for _ in range(2000):
        places = rng.choice([0, 1, 2, 3, 4])
        value = Decimal(rng.randrange(-(10 ** rng.randrange(1, 12)), 10**6)).scaleb(-places)
        group, mark = rng.choice([",.", ".,", " ,", "\xa0,", "'.", ("", "."), ("", ",")])
        digits = f"{value:,f}".translate({ord(","): group, ord("."): mark})
        assert readings(rng.choice(["{}", "€{}", "{} EUR"]).format(digits))[mark] == value


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (answers("7", "1,234"), "csv, line 3: the answer 1,234 could be 1234 or 1.234"),
        (answers("1.234", "2,5", "2.5"), "line 2: .* Write 1234 or 1.2340"),
        (answers("1", ""), "line 3: the answer is missing"),
        (answers("#REF!"), "line 2: the answer #REF! is no value"),
        (answers("(3)"), "line 2: .*ambiguous"),
        (answers("1", '"open', "2"), "line 3: the quotes are broken"),
        (answers(), "no question in this file"),
        ({"questions.csv": 'question,answer\n"a\nb",1\nc,28,40\n'}, "line 4: the cells don't"),
        ({"questions.csv": "question,answer,note\na,1,\nc,28,40,\n"}, "line 3: the cells don't"),
        ({"questions.csv": "question,answer\na,1\nTotal,1\n"}, "line 3: .*total"),
        ({"questions.csv": "question,answer,Answer\na,1,2\n"}, "line 1: two fields"),
        ({"questions.csv": "question,answer\na,1\na,2\n"}, "line 3: .*also on line 2"),
        ({"questions.csv": "a,1\n"}, "line 1: no header"),
        ({"questions.csv": CSV.replace("hire", "hier")}, 'line 2: .*"hier". Use one of: hire'),
        ({"questions.csv": b"PK\x03\x04"}, "office file"),
        ({"questions.jsonl": JSONL + '\n{"question": "a",\n'}, "line 4: this is not valid JSON"),
        ({"questions.jsonl": JSONL + JSONL}, 'line 3: the id "a" is also on line 1'),
        ({"questions.jsonl": '{"question": "a", "answer": NaN}'}, "line 1: .*NaN"),
        ({"questions.jsonl": '{"question": "a", "answer": 1, "answer": 2}'}, "given twice"),
        ({"questions.jsonl": '{"question": "\\ud800", "answer": 1}'}, "broken"),
        ({"questions.jsonl": '{"question": "a", "turns": ["b"], "answer": 1}'}, "Keep one"),
        ({"questions.jsonl": '{"id": "\\u001b", "question": "a", "answer": 1}'}, "printable"),
        ({"questions.jsonl": '{"a":' * 100_000}, "line 1: this is not valid JSON"),
        (
            {"questions.jsonl": JSONL, "questions.csv": CSV},
            "both questions.csv and questions.jsonl",
        ),
        ({"questions.txt": ""}, "Add questions.jsonl or questions.csv"),
        ({"docs/hire.md": None}, "no docs/"),
        ({"docs/HIRE!.txt": "x"}, "would both be named hire"),
        ({"docs/empty.md": "\n"}, "empty.md: this document is empty"),
        ({"docs/terms.pdf": "x"}, "terms.pdf: only .md and .txt"),
        ({"docs/a.md": "---\ndescription: x\n# A"}, "a.md, line 1: the front matter never ends"),
        ({"docs/a.md": "---\na: b\ndescription: 'x\n---\nA"}, r"a.md, line \d: .* not valid YAML"),
        ({"suite.yaml": "business: 'Fees' by weight"}, "line 1: .*with the quotes"),
        ({"suite.yaml": ""}, "names no business"),
        ({"suite.yaml": "buisness: a farm"}, "names no business"),
        ({"suite.yaml": "business: a\nbusiness: b"}, "given once"),
        ({"suite.yaml": "business: !!python/object/apply:print [x]"}, "as text"),
        ({"shop.json": "[]"}, "JSON object"),
        ({**CODING, "hidden_tests/cases.json": None}, "cases.json: this is missing"),
        ({**CODING, "coding_task/cases.json": json.dumps([CASE, CASE])}, "case 2 repeats"),
        ({**CODING, "coding_task/cases.json": json.dumps([{**CASE, "expected": True}])}, "case 1"),
    ],
)
def test_what_is_broken_or_ambiguous_is_refused_with_its_cause(load, files, message):
    with pytest.raises(UsageError, match=message) as caught:
        load(files)
    assert all(line.isprintable() for line in str(caught.value).split("\n"))


def test_damaged_files_are_read_or_refused_but_never_crash(load):
    rng = random.Random(2)
    files = {"questions.csv": CSV, "questions.jsonl": JSONL, "suite.yaml": "business: a farm\n"}
    files |= {"docs/a.md": "---\ndescription: x\n---\n# A\n", **CODING}
    pieces = [*(bytes([c]) for c in b"\"',;:[]{}\n\0\xff\\-#&*!|"), b"null", b"1e999", b"[]"]
    outcomes = set()
    for _ in range(400):
        name = rng.choice(list(files))
        data = files[name].encode()
        for _ in range(rng.randrange(1, 3)):
            at = rng.randrange(len(data))
            data = data[:at] + rng.choice(pieces) + data[at + rng.randrange(4) :]
        try:
            describe(load({**(CODING if name in CODING else {}), name: data})).encode()
            outcomes.add("read")
        except UsageError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_limits_are_named(load, monkeypatch):
    with pytest.raises(UsageError, match="limit for this file is 5 MB"):
        load({"docs/big.md": "x" * 5_000_001})
    monkeypatch.setattr(questions, "MOST_QUESTIONS", 1)
    with pytest.raises(UsageError, match="limit is 1 questions"):
        load({})
    monkeypatch.setattr(documents, "MOST_FILES", 1)
    with pytest.raises(UsageError, match="limit is 1 files"):
        load({"docs/more.md": "x"})


def test_a_looping_link_or_a_pipe_is_refused(tmp_path):
    (tmp_path / "docs").mkdir()
    os.mkfifo(tmp_path / "docs" / "pipe.md")
    with pytest.raises(UsageError, match="not a regular file"):
        load_suite(tmp_path)
    (tmp_path / "docs" / "again").symlink_to(".")
    with pytest.raises(UsageError, match="nest"):
        load_suite(tmp_path)


def test_any_file_name_becomes_a_name_that_questions_can_use(load):
    names = {
        "Front Desk": "front_desk_team",
        "Доставка": "dostavka",
        "退货": "tuihuo",
        "Größe v1.2": "grosse_v1_2",
        "Fees, and more": "fees_and_more",
    }
    titles = [*names, "!!!", "x" * 60, "x" * 61]
    rows = [json.dumps({"question": t, "answer": 1, "docs": [f"{t}.md"]}) for t in titles]
    suite = load({"questions.jsonl": "\n".join(rows), **{f"docs/{t}.md": t for t in titles}})
    by_text = {doc.text: doc.name for doc in suite.documents}
    assert names.items() <= by_text.items()
    assert [q.docs for q in suite.questions] == [(by_text[title],) for title in titles]
    assert list(by_text.values()) == sorted(set(by_text.values()))
    assert all(0 < len(name) <= 50 for name in by_text.values())


@pytest.mark.parametrize(
    ("text", "description", "body"),
    [
        ("---\ndescription: >\n  Two\n  lines\ntags: [a]\n---\n# A", "Two lines", "# A"),
        ("---\ndescription:Fees\n---\n# A", "Fees", "# A"),
        ("---\ndescription:\xa0Fees\n---\n# A", "Fees", "# A"),
        ("---\nDescription: Fees: by weight\n---\n# A", "Fees: by weight", "# A"),
        ("---\ntitle: x\n---\n\n## Fees ##\ntext", "Fees", "## Fees ##\ntext"),
        ("---\n---\n# A", "A", "# A"),
        ("---\nA rule.\n\n---\n# A", "A", None),
        ("---\nNote: fees rise.\n\nA is $4.\n\n---\n# A", "A", None),
        ("```\n# code\n```\nFees\n====\n", "Fees", None),
        ("# A \nB  \n\n", "A", "# A\nB"),
        ("First line\nsecond line", "First line", None),
    ],
)
def test_the_description_is_from_front_matter_or_the_first_heading(load, text, description, body):
    expected = Document("hire", description, body or text.strip())
    assert load({"docs/hire.md": text}).documents == (expected,)


def test_a_subfolder_is_one_specialist(load):
    files = {"docs/policies/hire/b/c.txt": "Two", "docs/policies/hire/a.md": "# One"}
    suite = load({**files, "docs/policies/.hidden.md": "x", "docs/policies/logo.png": "x"})
    assert suite.documents == (Document("hire", "One; Two", "# One\n\nTwo"),)
    assert "logo.png is not .md or .txt" in describe(suite)


def test_an_automatic_id_survives_moving_the_row_and_correcting_the_answer(load):
    first = load({"questions.csv": "question,answer\na,1\nb,2\n"}).questions
    second = load({"questions.csv": "question,answer\nb,3\nc,4\na,1\n"}).questions
    assert [q.id for q in first] == [second[2].id, second[0].id]


def test_optional_parts_are_kept(load):
    row = {"id": 7, "turns": ["a", "b"], "answer": 0, "template": "t", "case": {"kg": 1.5}}
    suite = load({**CODING, "questions.jsonl": json.dumps(row), "shop.json": '{"fee": "4.00"}'})
    assert suite.questions == (Question("7", ("a", "b"), Decimal(0), (), "t", {"kg": 1.5}),)
    assert suite.coding.hidden == (Case("one", "fee", {"kg": 1}, 4.0, ("r",)),)
    assert suite.figures == {"fee": "4.00"}


def test_the_fingerprint_covers_what_the_model_sees_and_no_more(load):
    suite = load(CODING)
    (a, b), doc, coding = suite.questions, suite.documents[0], suite.coding
    unseen = [
        {"questions": (b, replace(a, id="z", answer=Decimal(1), docs=(), template="t"))},
        {"coding": replace(coding, hidden=(), public=(replace(coding.public[0], rules=()),))},
        {"figures": {"a": 1}, "notes": ("x",)},
    ]
    seen = [
        {"business": "a farm"},
        *({"documents": (replace(doc, **{key: "x"}),)} for key in ("name", "description", "text")),
        {"questions": (replace(a, turns=("x",)), b)},
        {"questions": (replace(a, answer=("x",)), b)},
        {"coding": replace(coding, starter="x")},
        {"coding": replace(coding, public=(replace(coding.public[0], expected=5),))},
    ]
    assert {fingerprint(replace(suite, **change)) for change in unseen} == {fingerprint(suite)}
    assert len({fingerprint(replace(suite, **change)) for change in [{}, *seen]}) == len(seen) + 1


def test_describe_cannot_steer_a_terminal(load):
    shown = describe(load({"docs/hire.md": "# \x1b[2J\u202eHire", **answers("a\x07b")}))
    assert "\\x1b[2J\\u202eHire" in shown
    assert shown.replace("\n", "").isprintable()


def test_texts_match_ignoring_case_spacing_and_end_punctuation():
    same = [(" HARBOUR  depot. ", "Harbour depot"), ("Zone5", "zone 5"), ('"No!"', "no.")]
    same += [("STRASSE", "Straße"), ("it\u2019s", "it's"), ("东京\u3002", "东京"), ("?", "?")]
    different = [("C", "C++"), ("7", "007"), ("5", "-5"), ("5", ".5"), ("11/2", "1 1/2")]
    different += [("not no", "no"), ("", "?"), ("!", "?"), ("", "")]
    assert all(same_text(given, ["other", form]) for given, form in same)
    assert not any(same_text(given, [form]) for given, form in different)


@pytest.mark.parametrize("column", ["topic", "Category"])
def test_a_question_has_its_topic(load, column):
    suite = load({"questions.csv": f"question,answer,{column}\nHow much?,5, Annual  leave\n"})
    assert (suite.questions[0].topic, suite.notes) == ("Annual leave", ())


def test_instructions_keep_their_lines_and_start_a_new_run(load):
    suite = load({"suite.yaml": "instructions: |\n  Be brief.\n  - Name the {policy}.\n"})
    assert suite.instructions == "Be brief.\n- Name the {policy}."
    assert fingerprint(suite) != fingerprint(replace(suite, instructions=""))


def test_all_of_a_files_faults_are_listed_together(load):
    rows = "a,,,\nb,1,dates,hier\nc,28,40,x,y\nd,5,number,\nd,6,number,\ne,maybe,yes_no,\n"
    lines = '{"question": "a"}\n{"question": \n{"question": "c", "answer": 1}\n7\n'
    for files, places in (
        ({"questions.csv": "question,answer,type,docs\n" + rows}, [2, 3, 3, 4, 6, 7]),
        ({"questions.jsonl": lines}, [1, 2, 4]),
        ({"suite.yaml": "business: [a]\ninstructions: {a: b}\n"}, [1, 2]),
    ):
        with pytest.raises(UsageError) as caught:
            load(files)
        assert list(map(int, re.findall(r", line (\d+):", str(caught.value)))) == places


def test_typed_answers_are_read_as_people_write_them(load):
    rows = {
        "20 days,number": (Decimal(20), "20 days"),
        '"$1,400/month",number': (Decimal(1400), "$1400/month"),
        "75%,": (Decimal(75), "75%"),
        "April 2,date": (("April 2",), "April 2"),
        '"2, 4 and 8 weeks",set': (("2", "4", "8 weeks"), "2; 4; 8 weeks"),
        '"IT, Health and Safety, and HR",set': (("IT", "Health and Safety", "HR"), None),
    }
    text = "question,answer,type\n" + "".join(f"q{n},{row}\n" for n, row in enumerate(rows))
    found = load({"questions.csv": text}).questions
    for question, (answer, shown) in zip(found, rows.values(), strict=True):
        assert question.answer == answer and shown in (question.expected, None)


@pytest.mark.parametrize("column", ["template", "notes"])
@pytest.mark.parametrize("cell", ["28,40", "$1,250", "28,40 €", "1,250.50", "2,5"])
def test_a_number_that_a_comma_may_have_split_is_refused(load, column, cell):
    start = f"question,answer,{column}\na,5,fees\n"
    with pytest.raises(UsageError, match=r"line 3: .* is ambiguous"):
        load({"questions.csv": f"{start}b,{cell}\n"})
    assert len(load({"questions.csv": f'{start}b,"28",40\n'}).questions) == 2


@pytest.mark.parametrize(
    "text", ["template\na,28,1\nb,15,12\n", "template\na,28,40\nb,No,41\n", "page\na,28,40\n"]
)
def test_a_column_of_numbers_may_follow_the_answer(load, text):
    assert load({"questions.csv": f"question,answer,{text}"}).questions[0].answer == 28


@pytest.mark.parametrize(
    ("name", "text"),
    [("docs/a.md", "---\ndescription: Form #7 refunds\n---\nA"), ("suite.yaml", "business: A # 7")],
)
def test_a_comment_that_may_be_text_gets_a_note(load, name, text):
    (note,) = load({name: text}).notes
    assert "read as a comment" in note and "7" not in note
    assert not load({"suite.yaml": "# ours\nbusiness: 'Shop #7'  # the first\n"}).notes


@pytest.mark.parametrize(
    "name",
    ["docs/hire.md", "docs/more", "docs", "questions.csv", "suite.yaml", "hidden_tests", *CODING],
)
def test_a_link_may_not_leave_the_suite(tmp_path, name):
    suite = tmp_path / "suite"
    files = {"docs/hire.md": "A", "docs/more/b.md": "B", "questions.csv": CSV, **CODING}
    for each, text in (files | {"suite.yaml": "business: a farm"}).items():
        (suite / each).parent.mkdir(parents=True, exist_ok=True)
        (suite / each).write_text(text, "utf-8")
    before = load_suite(suite)
    (suite / name).symlink_to((suite / name).rename(suite / "kept"))
    (tmp_path / "alias").symlink_to(suite)
    assert load_suite(tmp_path / "alias") == before
    (suite / "kept").symlink_to((suite / "kept").rename(tmp_path / "secret"))
    with pytest.raises(UsageError, match=f"{name}: this is a link"):
        load_suite(suite)


@pytest.mark.parametrize(
    ("takes", "message"),
    [
        ("weight", "passes kg, which fee doesn't take"),
        ("kg, /", "passes kg"),
        ("kg, *, zone", "fee needs zone"),
        ("kg, zone=1", ""),
        ("**facts", ""),
    ],
)
def test_a_starter_must_take_what_the_cases_pass(load, takes, message):
    files = {**CODING, "coding_task/kestrel.py": f"def fee({takes}): ...\n"}
    with pytest.raises(UsageError, match=message) if message else nullcontext():
        assert load(files).coding


def test_a_chat_is_a_question_with_a_reference_reply(load):
    reply = "Dear Sam,\n\n" + "we are sorry. " * 40 + "Bye | Jo"
    said = [("system", "Be kind."), ("user", "Hi"), ("user", [{"type": "text", "text": "Late!"}])]
    said += [("assistant", None), ("tool", "{}"), ("assistant", "Which?"), ("user", "No. 7")]
    said += [("assistant", reply), ("user", "Thanks")]
    messages = [{"role": role, "content": content} for role, content in said]
    rows = [{"messages": messages}, {"messages": messages[:2], "answer": 5}]
    chat, short = load({"questions.jsonl": "\n".join(map(json.dumps, rows))}).questions
    assert (chat.turns, chat.answer, chat.type) == (("Hi\n\nLate!", "No. 7"), (reply,), "reply")
    assert (short.turns, short.answer) == (("Hi",), 5)
    (ticket,) = load({"questions.csv": f'question,answer,type\nLate!,"{reply}",reply\n'}).questions
    assert ticket.answer == (reply,)
    with pytest.raises(UsageError, match="no reply"):
        load({"questions.jsonl": json.dumps({"messages": messages[:2]})})


def test_only_a_shop_is_told_that_it_is_one(load):
    assert load({}).business == load({"suite.yaml": "templates: fixed"}).business == "a company"
    assert load({"shop.json": "{}"}).business == DEFAULT_BUSINESS


def test_a_run_that_began_with_the_shops_prompt_keeps_it(tmp_path):
    suite = shutil.copytree(ROOT / "examples" / "bike_hire", tmp_path / "suite")

    def run(results, task):
        flags = ("--suite", suite, "--pattern", "single", "--only", task)
        played = play(tmp_path / results, *flags, respond=in_order({"content": "ANSWER: 1"}))
        return played.folder, "Kestrel Supply" in played.requests[-1]["messages"][0]["content"]

    (suite / "suite.yaml").write_text(f"business: {DEFAULT_BUSINESS}")
    folder, _ = run("old", "chain")
    (suite / "suite.yaml").unlink()
    assert run("old", "depot") == (folder, True)
    assert not run("new", "depot")[1]
