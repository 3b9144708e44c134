"""A LangGraph agent as a pattern. It needs `pip install -r examples/frameworks.txt`."""

import sys
from dataclasses import replace
from typing import Any

from langchain.agents import create_agent
from langchain.tools import tool
from langchain_openai import ChatOpenAI
from langsmith import tracing_context

import bench
from kestrel_bench import Episode, main


def langgraph(episode: Episode) -> str:
    policies = {doc.name: doc.text for doc in episode.suite.documents}

    def load_skill(name: str) -> str:
        """Load a policy's text."""
        return policies.get(name, "Error: there is no such policy.")

    files = [tool(t.name, description=t.description)(t.run) for t in bench.file_tools(episode)]
    model = ChatOpenAI(model="main", base_url=episode.base_url, api_key="none")
    prompt = f"Load every policy that the task needs, and go by it: {', '.join(policies)}."
    agent = create_agent(model, [load_skill, *files], system_prompt=prompt)
    history: list[Any] = []
    with tracing_context(enabled=False):  # LANGSMITH_TRACING would send the documents away
        for turn in episode.turns():
            history.append({"role": "user", "content": f"{turn}\n\n{bench.closing(episode)}"})
            history = agent.invoke({"messages": history})["messages"]
    return str(history[-1].text)


EXPERIMENT = replace(bench.EXPERIMENT, patterns={**bench.PATTERNS, "langgraph": langgraph})

if __name__ == "__main__":
    sys.exit(main(EXPERIMENT))
