"""An OpenAI Agents SDK agent as a pattern. It needs `pip install -r examples/frameworks.txt`."""

import asyncio
import sys
from dataclasses import replace
from typing import Any

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

import bench
from kestrel_bench import Episode, main


def agents_sdk(episode: Episode) -> str:
    set_tracing_disabled(True)  # it would send the documents to OpenAI
    policies = {doc.name: doc.text for doc in episode.suite.documents}

    def load_skill(name: str) -> str:
        """Load a policy's text."""
        return policies.get(name, "Error: there is no such policy.")

    files = [
        function_tool(t.run, name_override=t.name, description_override=t.description)
        for t in bench.file_tools(episode)
    ]
    prompt = f"Load every policy that the task needs, and go by it: {', '.join(policies)}."

    async def converse() -> str:
        async with AsyncOpenAI(base_url=episode.base_url, api_key="none") as client:
            model = OpenAIChatCompletionsModel("main", client)
            tools = [function_tool(load_skill), *files]
            agent = Agent(name="agent", instructions=prompt, tools=tools, model=model)
            history: list[Any] = []
            for turn in episode.turns():
                history.append({"role": "user", "content": f"{turn}\n\n{bench.closing(episode)}"})
                result = await Runner.run(agent, history, max_turns=None)  # the budget is the limit
                history = result.to_input_list()
        return str(result.final_output)

    return asyncio.run(converse())


EXPERIMENT = replace(bench.EXPERIMENT, patterns={**bench.PATTERNS, "agents_sdk": agents_sdk})

if __name__ == "__main__":
    sys.exit(main(EXPERIMENT))
