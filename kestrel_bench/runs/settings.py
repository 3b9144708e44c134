"""What a run is asked to do. cli/flags.py makes this from the command line."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kestrel_bench.core.model import Json, ModelChoice
from kestrel_bench.core.prices import Prices
from kestrel_bench.core.tools import Toolbox

DEFAULT_SEED = 42

Unit = Literal["seconds", "tokens", "dollars"]


@dataclass(frozen=True)
class Budget:
    """What one command may spend, whatever its run has spent before."""

    limit: float
    unit: Unit


@dataclass(frozen=True, kw_only=True)
class Settings:
    patterns: tuple[str, ...]
    round: str
    seeds: tuple[int, ...]
    only: tuple[str, ...]  # task ids; empty means all
    options: Json  # `quick` and the experiment's own flags, as the log holds them
    default_options: Json  # for a logged episode that is older than one of those flags
    suite: Path | None
    models: Mapping[str, ModelChoice]  # "main", and perhaps "second"
    judge: ModelChoice | None  # settles the open marks
    judge_price: Prices  # under "judge", if it was given; it is for the budget, and in no table
    temperature: float
    max_tokens: int | None
    given: frozenset[str]  # which of max_tokens, temperature and seed the user gave as flags
    results: Path
    name: str
    fresh: bool  # start a new run, which takes nothing from earlier ones
    preflight: bool
    cluster: str | None
    unsafe: bool  # run the model's code even with no sandbox
    prices: Prices  # as given now; a run keeps those that it was given last
    budget: Budget | None
    command: tuple[str, ...] = ()  # the arguments as they were typed
    tools: Toolbox | None  # of --tools
    estimate: bool  # say what the run would cost, and play nothing

    @property
    def thinking(self) -> bool:
        return self.models["main"].thinking
