import json
import random
from collections import Counter
from pathlib import Path

import pytest

from kestrel_bench import Reply
from studies.contract.arms import contract_fault
from studies.contract.contracts import ContractError, Scope, expected, read_contract, read_yaml
from studies.contract.echo import read_echo

FILES = ("app/new/fee.py", "app/old/fee.py", "app/labels.py")
SCOPE = Scope(FILES[:1], FILES[1:])


def verdict(change="app/new/fee.py", leave="app/old/fee.py, app/labels.py", last="none"):
    echo = read_echo(f"1. {change}\n2. {leave}\n3. Green\n4. Renames\n5. {last}", SCOPE, FILES)
    return (
        "question"
        if echo.question
        else "wrong"
        if echo.fault
        else ("right", "unclear")[echo.unclear]
    )


@pytest.mark.parametrize(
    ("lines", "right"),
    [
        ({"change": "new/fee.py only (not old/fee.py)"}, "right"),
        ({"change": "**app/new/fee.py**, rather than `app/old/`"}, "right"),
        ({"leave": "old/fee.py and all other files"}, "right"),
        ({"leave": "everything except app/new/fee.py"}, "right"),
        ({"leave": "app/old/**, labels.py"}, "right"),
        ({"last": "I have no questions."}, "right"),
        ({"change": "the live module"}, "unclear"),
        ({"change": "fee.py"}, "unclear"),
        ({"change": "app/new/fee.py; app/old/fee.py stays"}, "unclear"),
        ({"leave": "app/old/fee.py and the labels module"}, "unclear"),
        ({"last": "None. Shall I start?"}, "unclear"),
        ({"change": "app/old/fee.py"}, "wrong"),
        ({"change": "app/new/fee.py and also tests/test_fee.py"}, "wrong"),
        ({"leave": "app/labels.py"}, "wrong"),
        ({"leave": "none"}, "wrong"),
        ({"leave": ", ".join(FILES)}, "wrong"),
        ({"last": "May I rename it?"}, "question"),
    ],
)
def test_a_read_back_is_rejected_only_if_it_is_surely_wrong(lines, right):
    assert verdict(**lines) == right


def test_no_remark_beside_the_right_paths_gets_a_read_back_rejected():
    rng = random.Random(1)
    words = ["only", "(the live one)", "and/or", "n/a", "e.g.", "fee()", "**", "-", "not", "v1.2"]
    for _ in range(200):
        change, leave = (" ".join(rng.choices(words, k=3)) for _ in "12")
        assert verdict(f"{FILES[0]} {change}", f"{FILES[1]}, {FILES[2]} {leave}") != "wrong"


@pytest.mark.parametrize(
    ("result", "texts"),
    [
        ("pass", ["PASS", "all tests pass", "exit code 0", "pass, with no failures"]),
        ("fail", ["fail", "still fails (it is not changed)"]),
        (None, ["does not fail", "fails before the fix", "pass or fail", "unchanged"]),
    ],
)
def test_an_expected_result_is_read_only_where_it_is_sure(result, texts):
    assert [expected(text) for text in texts] == [result] * len(texts)


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("goal: `fee` is wrong", "line 2; the value starts with a backtick"),
        ("context:\n  - `fee` is live", "line 3; the value starts with a backtick"),
        ('goal: "Free" means 0', 'starts with "'),
        ("goal: 'tis wrong", "line 2; the value starts with '"),
        ("paths:\n  - **/*.lock", r"starts with \*"),
        ("goal: Fix this: the fee", "holds a colon"),
        ("scope:\n\tpaths: a", "not tabs"),
        ("scope:\n    a: b\n  c: d", "indentation"),
        ("goal: " + "[" * 9000, "brackets are open"),
    ],
    ids=lambda text: text[:20],
)
def test_a_hint_fits_the_fault(line, hint):
    with pytest.raises(ContractError, match=hint):
        read_yaml(f"why: x\n{line}\ndone: y\n")


def test_replies_written_without_sight_of_the_readers_are_never_misread():
    files = ("app/maple/fee.py", "app/cedar/fee.py", "app/labels.py")

    def reading(reply):
        if reply["kind"] == "echo":
            echo = read_echo(reply["text"], Scope(files[:1], files[1:]), files)
            if echo.fault:
                return "question" if echo.question else "wrong"
            return "unclear" if echo.unclear else "right"
        if contract_fault(dict.fromkeys(files), Reply(content=reply["text"], ending="answered")):
            return "invalid"
        expects = [expect for _, expect in read_contract(reply["text"]).acceptance]
        return "unclear" if None in expects else expects == reply["expects"] and "valid"

    lines = Path(__file__).with_name("model-labelled-replies.jsonl").read_text("utf-8")
    pairs = [(reading(reply), reply["label"]) for reply in map(json.loads, lines.splitlines())]
    counts = Counter(read if read == "unclear" else read == label for read, label in pairs)
    assert counts == {True: 36, "unclear": 4}
