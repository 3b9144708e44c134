"""A JSON number is as good as its text, for every tool."""

import pytest

import bench
from kestrel_bench.core.replies import Usage, read_reply

PAYER = bench.Agent("payer", "", (bench.Tool("pay", "", lambda amount: amount, {"amount": ""}),))


def paid(arguments):
    message = {"tool_calls": [{"function": {"name": "pay", "arguments": arguments}}]}
    reply = read_reply({"messages": []}, {"choices": [{"message": message}]}, Usage(), None)
    return bench.use_tool(PAYER, reply.tool_calls[0])


@pytest.mark.parametrize(
    "digits", ["991.46", "12.50", "35", "0", "-4.0", "0.00000010", "12345678901234567890.12"]
)
def test_a_number_keeps_its_own_digits(digits):
    assert paid(f'{{"amount": {digits}}}') == paid(f'{{"amount": "{digits}"}}') == digits


@pytest.mark.parametrize(
    ("written", "read"), [("1e3", "1000"), ("2.5E-7", "0.00000025"), ("1e-" + "9" * 30, "0")]
)
def test_an_exponent_is_written_out(written, read):
    assert paid(f'{{"amount": {written}}}') == read


def test_a_number_counts_where_the_server_sends_an_object():
    assert [paid({"amount": n}) for n in (991.46, 7, 1e16)] == ["991.46", "7", "1" + "0" * 16]


@pytest.mark.parametrize("value", ["true", "false", "null", "[1]", '{"a": 1.5}', "NaN", "1e999"])
def test_anything_else_is_refused(value):
    assert paid(f'{{"amount": {value}}}').startswith("Error:")
