import random
from contextlib import closing
from importlib.resources import files

import pytest

from kestrel_bench.models.embedded.engine import _Engine
from kestrel_bench.models.embedded.llama import Llama
from kestrel_bench.models.embedded.prefix_cache import PrefixCache
from kestrel_bench.models.embedded.render import render

pytestmark = pytest.mark.more

SMOLLM2 = (files("kestrel_bench.models") / "smollm2.jinja").read_text("utf-8")
WORDS = ["otter", "seal", "bear", "river", "stone", "cloud", "green", "seven", "walks", "under"]


@pytest.fixture(scope="module")
def loaded(tiny_model):
    with closing(Llama(tiny_model, 512, 1)) as llama:
        assert llama.rewinds
        yield llama


@pytest.fixture(params=[True, False], ids=["rewinds", "recurrent"])
def llama(loaded, request):
    loaded.rewind(0)
    loaded.rewinds = request.param
    return loaded


def engine_on(llama, cache):
    return _Engine("tiny", llama, SMOLLM2, cache, thinking=False)


def chat(system, user):
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


def test_interleaved_agents_read_little_more_than_their_distinct_prefixes(llama):
    rng = random.Random(0)

    def words(count):
        return " ".join(rng.choices(WORDS, k=count))

    engine = engine_on(llama, PrefixCache(llama, 1 << 30))
    systems = [words(70), words(70)]
    chats = [chat(system, words(15)) for system in systems * 2]
    prefixes, read = set(), 0
    for messages in chats * 2:
        request = {"messages": messages, "max_tokens": 2}
        prompt = llama.tokenize(render(SMOLLM2, request))
        prefixes |= {tuple(prompt[: end + 1]) for end in range(len(prompt))}
        response = engine.complete(request)
        read += response["timings"]["prompt_n"]
        messages += [response["choices"][0]["message"], {"role": "user", "content": words(15)}]
    assert 0.9 * len(prefixes) <= read <= 1.1 * len(prefixes)


def test_a_restored_state_holds_the_facts_of_its_own_conversation(llama):
    engine = engine_on(llama, PrefixCache(llama, 1 << 30))

    def ask(animal, question):
        messages = chat(f"The user's pet is a {animal}. It lives in the garden.", question)
        return engine.complete({"messages": messages, "max_tokens": 12})

    ask("giraffe", "Hello")
    ask("penguin", "Hello")
    for animal in ("giraffe", "penguin"):
        response = ask(animal, "What is the user's pet?")
        assert response["timings"]["cache_n"] > 10
        assert animal in response["choices"][0]["message"]["content"]


def visit(llama, cache, prompt):
    cache.resume([*prompt, 99])
    cached = len(llama.tokens)
    assert llama.tokens == prompt[:cached]
    if prompt[cached:]:
        llama.read(prompt[cached:])
    return cached


def test_the_least_recently_used_state_leaves_when_the_budget_is_full(llama):
    a, b, c, d = ([token] * 10 for token in range(100, 104))
    llama.read(a)
    budget = 2 * llama.state_size()
    cache = PrefixCache(llama, budget)
    cached = [visit(llama, cache, prompt) for prompt in (b, c, a, d, a, b)]
    assert cached == [0, 0, 10, 0, 10, 0]
    assert cache.size == budget


def test_a_state_larger_than_the_budget_is_not_kept(llama):
    cache = PrefixCache(llama, 100)
    assert [visit(llama, cache, [token] * 4) for token in (100, 101, 100)] == [0, 0, 0]
    assert cache.size == 0


def test_only_a_model_that_rewinds_reuses_part_of_a_state_or_drops_a_covered_one(llama):
    cache = PrefixCache(llama, 1 << 30)
    for length in (5, 10):
        visit(llama, cache, [100] * length)
        cache.save()
    assert (cache.size == llama.state_size()) == llama.rewinds
    assert visit(llama, cache, [100] * 7 + [101]) == (7 if llama.rewinds else 5)


def test_a_fork_inside_a_message_is_reused_from_the_third_prompt_on(llama):
    engine = engine_on(llama, PrefixCache(llama, 1 << 30))
    for animal in WORDS[:3]:
        messages = chat("one two " * 15 + animal, "Hello")
        response = engine.complete({"messages": messages, "max_tokens": 1})
    assert response["timings"]["cache_n"] >= 30
