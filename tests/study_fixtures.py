"""For the studies' tests: a quick way to run one, and seeded replies that none may crash on."""

import json
import random
from contextlib import nullcontext
from unittest.mock import patch

from scripted import View, play

BOMB = "a: &a [x, x]\n" + "".join(
    f"k{n}: &k{n} [{', '.join([f'*k{n - 1}' if n else '*a'] * 9)}]\n" for n in range(12)
)
TEXTS = ["[" * 5000, '{"a":' * 3000, "9" * 5000, "[1e999]", '{"cap": NaN}', '["\\ud800"]', BOMB]
TEXTS += ["goal: &a [*a]", "goal: !!python/object/apply:os.getcwd []", "goal: \0", "? [a]\n: b"]
TEXTS += ['goal: "\\ud800"', 'goal: "\\UFFFFFFFF"', "goal: " + "[" * 3000, "```", "{}", "[[]]", "-"]
TEXTS += [f"AC-{'9' * 5000} ${'9' * 5000}.5 million, at most {'9' * 5000} sellers", "² weeks"]
VALUES = [None, True, -1, 0, 1e14, 2.5, "", "x", "²", "9" * 400, [], [[]], [None], {}, [{"a": []}]]


def junk_model(seed, keys, sound):
    """Mixes junk, objects with these keys and wrong values, and `sound` replies that go deeper."""
    rng = random.Random(seed)

    def value(depth=0):
        if depth > 1 or (depth and rng.random() < 0.6):
            return rng.choice(VALUES)
        made = {key: value(depth + 1) for key in keys if rng.random() < 0.9}
        return [made] if rng.random() < 0.4 else made

    def respond(body):
        if rng.random() < 0.55:
            return sound(body)
        text = rng.choice(TEXTS) if rng.random() < 0.5 else json.dumps(value())
        view = View(body)
        if view.tools and rng.random() < 0.5:
            arguments = dict.fromkeys(("numbers", "path", "content"), text)
            return view.say(calls=[(rng.choice(view.tools), arguments)])
        return view.say(text, finish=rng.choice([None] * 5 + ["length"]))

    return respond


def play_study(study, folder, flags, respond, pages):
    """Drawing the pages takes most of a run's time, so only tests that read them ask for it."""
    with nullcontext() if pages else patch("kestrel_bench.runs.runner.publish"):
        return play(folder, *flags, respond=respond, experiment=study.EXPERIMENT)
