"""The hidden cases follow from the documents, and leave no figure or comparison untested."""

import ast
from decimal import ROUND_HALF_EVEN, Decimal

from builtin_suite import HIDDEN, ROOT, read

from kestrel_bench.sandbox.workspace import check
from kestrel_bench.suites.load import load_suite

SOURCE = read("tests/blind_kestrel.py")
FLIPS = {
    ast.Gt: (ast.GtE, ast.Lt),
    ast.GtE: (ast.Gt, ast.Lt),
    ast.Eq: (ast.NotEq,),
    ast.NotEq: (ast.Eq,),
}


def passes(tree):
    """In this process, for speed: the file is one of the project's own."""
    module = {"ROUND_HALF_EVEN": ROUND_HALF_EVEN}
    exec(compile(tree, "kestrel.py", "exec"), module)
    try:
        values = [module[case["function"]](**case["arguments"]) for case in HIDDEN]
    except LookupError:
        return False
    return all(abs(v - case["expected"]) < 1e-9 for v, case in zip(values, HIDDEN, strict=True))


def changes(node):
    """Each as (field, value): a figure moved by one in its last digit, or a comparison flipped."""
    if isinstance(node, ast.Compare):
        return [("ops", [flip()]) for flip in FLIPS[type(node.ops[0])]]
    if isinstance(node, ast.Name) and node.id == "ROUND_HALF_UP":
        return [("id", "ROUND_HALF_EVEN")]
    text = str(node.value) if isinstance(node, ast.Constant) else ""
    if text == "0.01":  # only its number of places matters
        return [("value", "0.1"), ("value", "0.001")]
    if not text.replace(".", "", 1).isdigit():
        return []
    step = Decimal(1).scaleb(Decimal(text).as_tuple().exponent)
    return [("value", type(node.value)(Decimal(text) + sign * step)) for sign in (1, -1)]


def test_a_solution_from_the_documents_alone_passes_in_the_sandbox():
    assert [case.passed for case in check(SOURCE, load_suite(ROOT).coding.hidden)] == [True] * 60


def test_changing_any_one_figure_or_comparison_fails_a_hidden_case():
    tree = ast.parse(SOURCE)
    assert passes(tree)
    survivors, tried = [], 0
    for node in ast.walk(tree):
        for field, value in changes(node):
            before = getattr(node, field)
            setattr(node, field, value)
            tried += 1
            if passes(tree):
                survivors.append((node.lineno, before, value))
            setattr(node, field, before)
    assert tried > 150 and survivors == []
