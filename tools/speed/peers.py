"""The two-call skills episode in other clients. This runs in a process of its own.

Reads the episode as JSON from standard input, and prints each client's CPU seconds a call.
"""

import asyncio
import json
import sys
import time
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

_Episode = Callable[[], Awaitable[Any]]
_job = json.load(sys.stdin)
_server: dict[str, Any] = {"base_url": _job["url"], "api_key": "none"}
_system, _question = _job["request"]["messages"]


def load_skill(name: str) -> str:
    """Load a policy's text."""
    return str(_job["document"])


def _bare() -> _Episode:
    from openai import OpenAI

    create: Any = OpenAI(**_server).chat.completions.create

    async def episode() -> Any:
        first = create(**_job["request"]).choices[0].message
        result = {"role": "tool", "tool_call_id": "call_1", "content": load_skill("shipping")}
        messages = [_system, _question, first.model_dump(exclude_none=True), result]
        return create(**{**_job["request"], "messages": messages}).choices[0].message.content

    return episode


def _langchain() -> _Episode:
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="instant", temperature=0, **_server)
    agent = create_agent(model, [load_skill], system_prompt=_system["content"])

    async def episode() -> Any:
        return agent.invoke({"messages": [_question]})["messages"][-1].content

    return episode


def _agents_sdk() -> _Episode:
    import agents
    from openai import AsyncOpenAI

    agents.set_tracing_disabled(True)  # it would send each run to OpenAI
    model = agents.OpenAIChatCompletionsModel("instant", AsyncOpenAI(**_server))
    tools = [agents.function_tool(load_skill)]
    agent = agents.Agent(name="agent", instructions=_system["content"], tools=tools, model=model)

    async def episode() -> Any:
        return (await agents.Runner.run(agent, _question["content"])).final_output

    return episode


async def _cpu_per_call(episode: _Episode) -> float:
    for _ in range(10):
        if await episode() != "ANSWER: 20.16":
            raise RuntimeError("the episode did not reach its answer")
    start = time.process_time()
    for _ in range(_job["episodes"]):
        await episode()
    return float((time.process_time() - start) / (2 * _job["episodes"]))


_clients = {"openai": _bare, "langchain": _langchain, "openai-agents": _agents_sdk}
_seconds = {f"{n} {version(n)}": asyncio.run(_cpu_per_call(make())) for n, make in _clients.items()}
print(json.dumps(_seconds))
