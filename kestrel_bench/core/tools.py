"""--tools FILE.py: the public functions of a user's file, as tools that a model can call."""

import hashlib
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from queue import SimpleQueue
from types import ModuleType
from typing import Any

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.model import Json

# A tool call is sent like a request to a model of this name, so it is cached and replayed alike.
TOOLS = "tools"


@dataclass(frozen=True)
class UserTool:
    name: str
    description: str  # the function's docstring
    schema: Json  # of its arguments, in JSON Schema


class Toolbox:
    """The tools of one file. Making one runs the file.

    The file and all its functions run on one thread, so they need no locks, and a database
    connection that the file opens works under any --jobs.
    """

    def __init__(self, path: Path) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()  # Ctrl-C needn't wait for it
        try:
            source = path.read_bytes()
            functions = dict(_public_functions(self._do(partial(_run_file, path, source))))
        except (Exception, SystemExit) as error:
            raise UsageError(f"can't load the tools in {path}: {_describe(error)}") from None
        if not functions:
            raise UsageError(f"{path} defines no public function, so it has no tools")
        self.fingerprint = hashlib.sha256(source).hexdigest()[:16]
        self.tools = tuple(_as_tool(name, function, path) for name, function in functions.items())
        self._functions = functions

    def run(self, name: str, arguments: Json) -> str:
        """The tool's result as text. Bad arguments and exceptions are results for the model too."""
        try:
            text: str = self._do(partial(_call, self._functions[name], arguments))
        except (Exception, SystemExit) as error:
            text = f"Error: {_describe(error)}"
        return text.encode(errors="replace").decode()

    def _do(self, job: Callable[[], Any]) -> Any:
        future: Future[Any] = Future()
        self._jobs.put((job, future))
        return future.result()

    def _work(self) -> None:
        while True:
            job, future = self._jobs.get()
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)


def _run_file(path: Path, source: bytes) -> ModuleType:
    module = sys.modules["user_tools"] = ModuleType("user_tools")
    module.__file__ = str(path.resolve())
    sys.path.append(str(path.resolve().parent))  # so that it can import the files beside it
    exec(compile(source, path, "exec"), vars(module))
    return module


def _public_functions(module: ModuleType) -> Iterator[tuple[str, Callable[..., Any]]]:
    """Those in `__all__`, or else those that the file defines with no leading underscore."""
    own = [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", "") == module.__name__
    ]
    for name in getattr(module, "__all__", own):
        if inspect.isroutine(inspect.unwrap(function := getattr(module, name))):
            yield name, function


def _checked(function: Callable[..., Any]) -> Any:
    """A pydantic adapter that converts the arguments to their types, and calls the function."""
    from pydantic import ConfigDict, TypeAdapter

    # pydantic takes only a plain function, which one under `@cache` is not.
    plain: Any = wraps(function)(lambda *args, **named: function(*args, **named))
    return TypeAdapter(plain, config=ConfigDict(coerce_numbers_to_str=True))


def _as_tool(name: str, function: Callable[..., Any], path: Path) -> UserTool:
    try:
        schema = _checked(function).json_schema()
    except Exception as error:
        raise UsageError(
            f"{name} in {path} can't be a tool ({str(error).partition('. ')[0]}). Give its "
            "parameters plain types such as str and int, or start its name with an underscore"
        ) from None
    if schema["type"] != "object" or not name.isascii() or len(name) > 64:
        raise UsageError(
            f"{name} in {path} can't be a tool: it needs named parameters, and a name of at most "
            "64 ASCII characters"
        )
    for parameter in schema["properties"].values():
        parameter.pop("title", None)  # which only repeats its name
    return UserTool(name, inspect.getdoc(function) or name.replace("_", " "), schema)


def _call(function: Callable[..., Any], arguments: Json) -> str:
    import asyncio

    from pydantic_core import to_json

    result = _checked(function).validate_python(arguments)
    result = asyncio.run(result) if inspect.iscoroutine(result) else result
    return result if isinstance(result, str) else to_json(result, fallback=str).decode()


def _describe(error: BaseException) -> str:
    from pydantic import ValidationError

    if isinstance(error, ValidationError):
        return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
    return f"{type(error).__name__}: {error}"
