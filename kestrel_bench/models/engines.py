"""Picks the engine for the command line's choice of model, and says what it got."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.model import Model, ModelChoice
from kestrel_bench.models import embedded, files, hardware
from kestrel_bench.models.catalogue import DEFAULT_CONTEXT, chat_template
from kestrel_bench.models.llama_server import open_llama_server
from kestrel_bench.models.programs import Program, find_program, wheel_program
from kestrel_bench.models.remote import open_remote
from kestrel_bench.models.tool_grammar import with_our_grammar


@contextmanager
def open_model(choice: ModelChoice, say: Callable[[str], None]) -> Iterator[Model]:
    """Open the chosen model. Whatever is started or loaded for it ends with the context."""
    _check(choice)
    opening = _open_local if choice.base_url is None else open_remote
    with opening(choice, say) as model:
        say(_summary(model))
        for warning in _warnings(model):
            say(f"Warning: {warning}")
        yield with_our_grammar(model, choice)


def _check(choice: ModelChoice) -> None:
    if not choice.model.strip():
        raise UsageError("--model is empty: give a model's name, or auto.")
    if choice.base_url is not None and choice.engine:
        raise UsageError("--base-url names a running server and --engine starts one: drop either.")
    if choice.base_url is not None and choice.ctx is not None:
        raise UsageError("--ctx can't change a running server: set its context there instead.")
    if choice.exact and (choice.jobs or 1) > 1:
        raise UsageError("--exact makes one call at a time: drop it or --jobs.")


@contextmanager
def _open_local(choice: ModelChoice, say: Callable[[str], None]) -> Iterator[Model]:
    # The engine is checked before a download of many gigabytes, not after it.
    program = None
    if choice.engine != "embedded":
        program = wheel_program() if choice.engine == "wheel" else find_program()
    if not program and choice.extra_body:
        raise UsageError("--extra-body is for a server, and the embedded engine is none: drop it.")
    gpu_memory = _usable_gpu_memory(program)
    file = files.resolve(choice.model, say, gpu_memory)
    context = choice.ctx or min(DEFAULT_CONTEXT, file.info.context)
    if context > file.info.context:
        raise UsageError(f"{file.name} takes {file.info.context:,} tokens at most: lower --ctx.")
    files.check_memory(file.name, file.info.size + file.info.slot_bytes(context))
    template = chat_template(file.info.template)
    say(f"Loading {file.name} ({hardware.gigabytes(file.info.size)}).")
    if program:
        opening = open_llama_server(program, file, template, context, choice, say, gpu_memory)
    else:
        opening = embedded.open_embedded(file, template, context, choice)
    with opening as model:
        yield model


def _usable_gpu_memory(program: Program | None) -> int:
    """A GPU counts only if the engine was built for it. Raises if there is no engine to ask."""
    has_gpu = program.has_gpu if program else embedded.library().llama_supports_gpu_offload
    memory = sum(gpu.memory for gpu in hardware.gpus())
    return memory if memory and has_gpu() else 0


def _summary(model: Model) -> str:
    engine = "an OpenAI-compatible server" if model.server == "unknown" else model.server
    if source := model.details.get("program"):
        engine += f" from {source}"
    facts = [f"Engine: {engine}", f"model {model.name}"]
    on_gpu, layers = model.details.get("gpu_layers"), model.details.get("layers")
    if on_gpu is not None:
        facts.append(f"{on_gpu} of {layers} layers on the GPU" if layers else "no layers on a GPU")
    facts.append(f"{model.context:,} tokens of context" if model.context else "context not stated")
    facts.append("1 slot" if model.slots == 1 else f"{model.slots} slots")
    return ", ".join(facts) + "."


def _warnings(model: Model) -> Iterator[str]:
    on_gpu, layers = model.details.get("gpu_layers"), model.details.get("layers")
    is_embedded = model.server == "embedded"
    if on_gpu == 0 and (gpus := hardware.gpus()):
        if is_embedded:
            fix = "drop --engine embedded"
        elif model.details.get("program") == "PATH":
            fix = "replace the llama-server on PATH with a build for it"
        else:
            fix = "install xllamacpp's build for it, as `make gpu` does"
        yield f"the {gpus[0].name} GPU sits idle. Free its memory, or {fix}."
    elif on_gpu and layers and on_gpu < layers:
        yield "the model is partly on the CPU, which is slow. A smaller --model or --ctx may fit."
    if model.details.get("vector_instructions") is False and not (on_gpu and on_gpu == layers):
        fix = "Build it on this machine" + ("" if is_embedded else ", or take it off PATH")
        yield f"this engine was built without vector instructions and will be very slow. {fix}."
