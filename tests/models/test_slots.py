"""Handing out slots. test_llama_server.py shows on a real server that a prompt is read once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kestrel_bench.core.errors import ServerError
from kestrel_bench.models import slots
from kestrel_bench.models.slots import SharedPrompts


def ask(*texts):
    return {"messages": [{"role": "user", "content": text} for text in texts], "max_tokens": 9}


def answer(body):
    return {"choices": [{"message": {}}], "usage": {"prompt_tokens": 5}, "slot": body["id_slot"]}


def test_a_conversation_goes_back_to_its_slot_and_is_sent_once_there():
    sent = []
    complete = SharedPrompts(lambda body: sent.append(body) or answer(body), 3)
    first, other = complete(ask("a", "1")), complete(ask("b", "1"))
    sent.clear()
    assert complete(ask("a", "1", "2"))["slot"] == first["slot"] != other["slot"]
    assert [body["max_tokens"] for body in sent] == [9]


def test_a_failed_request_gives_its_slot_back():
    def server(body):
        if body["messages"][0]["content"] == "bad":
            raise ServerError("no")
        return answer(body)

    complete = SharedPrompts(server, 1)
    with pytest.raises(ServerError):
        complete(ask("bad"))
    assert complete(ask("good"))["slot"] == 0


@pytest.mark.parametrize(("head_start", "order"), [(60, ["a", "b"]), (0, ["b", "a"])])
def test_the_first_request_is_answered_before_others_read_unless_it_is_slow(
    monkeypatch, head_start, order
):
    monkeypatch.setattr(slots, "_HEAD_START", head_start)
    writing, other_done, ended = threading.Event(), threading.Event(), []

    def server(body):
        text = body["messages"][0]["content"]
        if body["max_tokens"] > 1:
            if text == "a":
                writing.set()
                other_done.wait(0.1 if head_start else 30)
            ended.append(text)
            other_done.set()
        return answer(body)

    complete = SharedPrompts(server, 2)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(complete, ask("a"))
        writing.wait(30)
        complete(ask("b"))
    assert ended == order
