"""What the rest of the plumbing knows about a model, whichever engine serves it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class ModelChoice:
    """Which model the command line asks for, and how it is to be served."""

    model: str = "auto"
    base_url: str | None = None
    engine: str | None = None  # "embedded" or "llama-server"; None picks one
    ctx: int | None = None  # tokens per slot; None takes 16,384 where the model allows
    jobs: int | None = None  # calls in flight; None leaves the number of slots to the engine
    exact: bool = False  # one call at a time and no prompt cache
    thinking: bool = False
    extra_body: Json = field(default_factory=dict)  # for every request; None removes a field
    key_variable: str = "KESTREL_API_KEY"  # the environment variable that holds the server's key


@dataclass(frozen=True)
class Model:
    """An open model.

    `complete` takes the body of a chat completion request (`messages`, `max_tokens`,
    `temperature`, `seed`, perhaps `tools`) and returns the raw body of the response. It adds what
    its server needs, never changes its argument, makes one attempt, may be called from any thread,
    and raises `ServerError` or `ModelFault`.
    """

    name: str  # for people and folder names; never a path
    server: str  # "embedded", "llama-server", "ollama", "vllm", "lm-studio" or "unknown"
    identity: Json  # all that can change a reply; another identity starts another run
    details: Json  # recorded in run.json but changes no reply: threads, GPU layers, slots
    context: int | None  # tokens per slot, where the server says
    slots: int  # calls that it can work on at once
    complete: Callable[[Json], Json]
    activity: Callable[[], str] = str  # a few words on the call under way, for the progress bar
    prompt: Callable[[Json], str] | None = None  # the text that the model would read for a request
    wait_left: Callable[[], float] = float  # seconds until its server will take calls again
    may_cut: bool = False  # it may shorten a prompt, and only the token counts would show it
