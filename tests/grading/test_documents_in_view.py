"""Which documents a request held whole, however many the suite has."""

from random import Random

import pytest
from logs import call

from kestrel_bench.core.suite import Document
from kestrel_bench.core.views import documents_in_view


@pytest.mark.parametrize("size", [3, 40])
def test_the_documents_in_view_are_those_that_a_plain_search_finds(size):
    rng = Random(size)
    words = ["fee", "day", "zone", "7", "the"]
    texts = [" ".join(rng.choices(words, k=rng.randint(1, 9))) for _ in range(size)]
    documents = [Document(f"d{n}", "", f"{text}\n") for n, text in enumerate(texts)]
    for _ in range(50):
        text = rng.choice(["", "x", "\n"]).join(rng.sample(texts, 2))
        made = call()
        made.request["messages"] = [{"role": "user", "content": text}]
        plain = [doc.name for doc in documents if doc.text.strip() in text]
        assert documents_in_view([made], documents) == [plain]
