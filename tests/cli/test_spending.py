import random
from argparse import Namespace

import pytest

from kestrel_bench.cli.spending import budget_in
from kestrel_bench.core.errors import UsageError
from kestrel_bench.runs.settings import Budget

FORMS = {
    Budget(1800, "seconds"): ["30m", "30 m", "30min", "30 Minutes", "0.5h", "1800s"],
    Budget(5400, "seconds"): ["1h30m", "1H 30M", "1.5 hours", "1hr 30 mins"],
    Budget(500_000, "tokens"): ["500k", "500K", "500k tokens", "500,000 tokens", "500_000tok"],
    Budget(2_000_000, "tokens"): ["2M", "2m tokens", "2 million", "2 M"],
    Budget(5, "dollars"): ["$5", "$ 5.00", "5$", "5usd", "USD 5", "US$5", "5 dollars"],
    Budget(1500, "dollars"): ["$1,500", "$1.5k"],
}


def read(text):
    return budget_in(Namespace(**{"--budget": text.split()}))


def test_a_budget_is_read_as_people_write_it():
    for budget, forms in FORMS.items():
        assert {form: read(form) for form in forms} == dict.fromkeys(forms, budget)


# The first five are what a shell leaves of $5, $15, $2.50, $1.5k and $10k.
@pytest.mark.parametrize(
    "text", ["", "5", ".50", ".5k", "0k", "-5m", "$0,50", "1h30", "€5", "9" * 999]
)
def test_a_budget_with_no_sure_meaning_is_refused(text):
    with pytest.raises(UsageError, match="single quotes"):
        read(text)


def test_any_text_is_a_positive_budget_or_a_usage_error():
    rng, budgets = random.Random(1), []
    for _ in range(3000):
        text = "".join(rng.choices([*"0159.,_$ kmMhs-", "usd", "tokens", "٣"], k=rng.randint(1, 6)))
        try:
            budgets.append(read(text))
        except UsageError as error:
            assert "--budget takes" in str(error)
    assert len(budgets) > 20 and all(0 < budget.limit < 1e15 for budget in budgets)
