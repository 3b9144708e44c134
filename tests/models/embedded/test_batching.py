from concurrent.futures import wait
from contextlib import closing
from threading import Event

import numpy as np
import pytest

from kestrel_bench.core.errors import ServerError
from kestrel_bench.models.embedded import batching
from kestrel_bench.models.embedded.batching import Batcher, Order
from kestrel_bench.models.embedded.llama import Llama
from kestrel_bench.models.embedded.prefix_cache import PrefixCache

# Each goes on in one way only, so the rounding of a batch can't change a reply.
OPENINGS = ["1 2 3 4 5 6", "a b c d e f", "red blue red blue red blue red", "9 9 9 9 9 9 9"]


@pytest.fixture(scope="module")
def llama(tiny_model):
    with closing(Llama(tiny_model, 300, 1, slots=4)) as llama:
        yield llama


@pytest.fixture
def batcher(llama):
    for slot in llama.slots:
        slot.rewind(0)
    batcher = Batcher(llama, PrefixCache(llama, 1 << 30), pass_cost=1000)
    yield batcher
    batcher.stop()


@pytest.fixture
def passes(monkeypatch):
    """What each pass of the model read, by slot."""
    passes, original = [], Llama.read

    def noting(self, parts, **how):
        passes.append({slot.number: list(tokens) for slot, tokens in parts.items()})
        original(self, parts, **how)

    monkeypatch.setattr(Llama, "read", noting)
    return passes


def order(llama, text, limit, temperature=0, seed=0):
    return Order(tuple(llama.tokenize(text)), limit, temperature, seed)


def at_once(batcher, orders, monkeypatch):
    """Futures of the orders, all queued before the first is read."""
    go, start = Event(), batcher._start
    monkeypatch.setattr(batcher, "_start", lambda *job: (go.wait(), start(*job)))
    futures = list(map(batcher.submit, orders))
    go.set()
    wait(futures)
    return futures


def alone(batcher, order):
    return batcher.submit(order).result().reply


def test_replies_share_passes_and_are_what_each_would_be_alone(llama, batcher, passes, monkeypatch):
    limits = (12, 3, 6, 12)  # the middle slots fall idle while the outer ones write on
    orders = [order(llama, text, limit) for text, limit in zip(OPENINGS, limits, strict=True)]
    together = [future.result().reply for future in at_once(batcher, orders, monkeypatch)]
    assert [list(each) for each in passes if len(each) > 1] == [[0, 1, 2, 3]] * 2 + [[2, 3]] * 3
    for slot, each, reply in zip(llama.slots, orders, together, strict=True):
        assert slot.tokens == [*each.prompt, *reply[:-1]]
    assert together == [alone(batcher, each) for each in orders]
    assert llama.text(together[1]) == " g h i"


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ({0: 50, 1: 60, 2: 40, 3: 70}, [[0, 1, 2, 3]]),
        ({3: 50, 0: 50, 1: 50}, [[0, 1], [3]]),
        ({0: 900, 1: 50, 2: 50, 3: 50}, [[0], [1, 2, 3]]),
        ({0: 50, 1: 900, 2: 850, 3: 50}, [[0], [1, 2], [3]]),
        ({0: 50, 1: 50, 2: 50, 3: 110}, [[0, 1, 2], [3]]),  # three would be padded by 60 each
    ],
)
def test_only_neighbours_of_like_length_share_a_pass(lengths, expected):
    assert batching._passes(lengths, 100) == expected


def test_a_shared_pass_gives_each_slot_the_odds_that_the_librarys_own_loop_does(llama, tiny_model):
    texts = ["The password is giraffe. " * 20, "1 2 3 4 5 6", "Paris is in", "def add(a, b):"]
    prompts = dict(zip(llama.slots, map(llama.tokenize, texts), strict=True))
    for slot, prompt in prompts.items():
        slot.rewind(0)
        for at in range(0, len(prompt) - 1, llama.batch):
            llama.read({slot: prompt[:-1][at : at + llama.batch]})
    llama.read({slot: prompt[-1:] for slot, prompt in prompts.items()}, sample_each=True)

    with closing(llama._lib.Llama(str(tiny_model), verbose=False, n_threads=1)) as plain:

        def odds(context, index):
            logits = llama._lib.llama_get_logits_ith(context, index)
            weights = np.exp(np.ctypeslib.as_array(logits, (plain.n_vocab(),)).astype(float))
            return weights / weights.sum()

        for index, prompt in enumerate(prompts.values()):
            plain.reset()
            plain.eval(prompt)
            apart = [abs(odds(plain.ctx, -1) - odds(llama._context, i)).sum() / 2 for i in range(4)]
            assert apart.pop(index) < 0.1 < 0.5 < min(apart)


def test_a_prefix_that_a_busy_slot_holds_is_not_read_again(llama, batcher, monkeypatch):
    shared = "The password is giraffe. " + "It rained that day. " * 8
    orders = [order(llama, f"{shared}{n}. The password is", 3) for n in range(5)]
    written = [future.result() for future in at_once(batcher, orders, monkeypatch)]
    assert [each.cached for each in written] == [0] + [len(llama.tokenize(shared))] * 4
    assert all("giraffe" in llama.text(each.reply) for each in written)


def test_each_reply_has_a_sampler_of_its_own(llama, batcher, monkeypatch):
    orders = [order(llama, OPENINGS[1], 5, temperature=50), order(llama, OPENINGS[1], 5)]
    hot, cold = (llama.text(f.result().reply) for f in at_once(batcher, orders, monkeypatch))
    assert hot != cold == " g h i j k"


@pytest.mark.parametrize("failing", [1, 3], ids=["reading", "writing"])
def test_a_failed_pass_fails_its_own_calls_and_no_later_one(llama, batcher, monkeypatch, failing):
    count, decode = iter(range(1, 1000)), llama._lib.llama_decode
    monkeypatch.setattr(llama._lib, "llama_decode", lambda *a: next(count) == failing or decode(*a))
    orders = [order(llama, text, 3) for text in OPENINGS[:2]]
    first, second = (future.exception() for future in at_once(batcher, orders, monkeypatch))
    assert isinstance(first, ServerError)
    assert isinstance(second, ServerError) == (failing == 3)
    assert llama.text(alone(batcher, orders[1])) == " g h i"


def test_every_slot_holds_the_whole_context(llama, batcher, monkeypatch):
    orders = [order(llama, " 9" * 149 + word, 1) for word in (" a", " b")]
    assert len(orders[0].prompt) == llama.context - 1
    assert [len(f.result().reply) for f in at_once(batcher, orders, monkeypatch)] == [1, 1]


def test_a_guess_carries_a_repeat_on_and_stays_within_the_limit():
    assert batching._guess([1, 2] * 6, 100) == [1, 2, 1]
    assert batching._guess([7] * 200, 5) == [7] * 5
    assert batching._guess(list(range(200)), 100) == []


def test_guesses_right_or_wrong_change_no_reply(llama, batcher, passes, monkeypatch):
    asked = order(llama, OPENINGS[1], 10)
    plain = alone(batcher, asked)

    def two_right_then_wrong(tokens, room):
        return [*plain[len(tokens) - len(asked.prompt) :][:2], 5][:room]

    monkeypatch.setattr(batching, "_guess", two_right_then_wrong)
    passes.clear()
    assert alone(batcher, asked) == plain
    assert len(passes) == 1 + 3


def test_a_loop_beside_another_reply_is_guessed_and_stops_at_its_limit(
    llama, batcher, passes, monkeypatch
):
    orders = [order(llama, " 9" * 50, 70), order(llama, OPENINGS[1], 8)]
    loop, other = (llama.text(f.result().reply) for f in at_once(batcher, orders, monkeypatch))
    assert (loop, other) == (" 9" * 35, " g h i j k l m n")
    assert len(passes) < 20
