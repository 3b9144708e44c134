"""The two examples, with the real frameworks against the scripted server."""

import runpy
from dataclasses import replace
from pathlib import Path

import pytest
from fake_server import Raw
from scripted import faithful, in_order, play

import bench

pytestmark = pytest.mark.more
EXAMPLES = Path(__file__).parents[2] / "examples"
SCRIPTS = {"langgraph": "langgraph_agent.py", "agents_sdk": "openai_agents_sdk.py"}
LOAD = {"calls": [("load_skill", {"name": "shipping"})]}
TOO_LONG = Raw(400, {"error": {"message": "too long", "code": "context_length_exceeded"}})


@pytest.fixture(params=SCRIPTS)
def run(request, tmp_path):
    experiment = runpy.run_path(str(EXAMPLES / SCRIPTS[request.param]))["EXPERIMENT"]
    flags = ("--pattern", request.param)
    return lambda *more, **how: play(tmp_path, *flags, *more, experiment=experiment, **how)


def test_an_example_does_the_whole_suite_and_resumes_with_no_call(run):
    first = run("--jobs", 4)
    records = first.records
    assert first.code == 0 and [record.score for record in records] == [1] * 17
    assert len(first.requests) == sum(len(record.calls) for record in records)
    assert all(record.calls[-1].docs for record in records)
    again = run()
    assert (again.code, again.requests, again.records) == (0, [], records)


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ([LOAD], "step_limit"),
        ([LOAD, TOO_LONG], "context_overflow"),
        ([LOAD, {"content": "ANSWER: 20.16", "finish": "length"}], "cut_off"),
        ([LOAD, {"finish": "length"}], "cut_off"),
        ([LOAD, {"finish": "content_filter"}], "refused"),
        ([{"content": "ANSWER: 3"}], "doc_not_seen"),
        ([LOAD, Raw(401, "Who?")], "error"),
    ],
)
def test_a_failure_gets_its_cause_through_the_framework(run, replies, cause):
    record = run("--only", "q01", respond=in_order(*replies)).record
    assert (record.cause, record.score) == (cause, None if cause == "error" else 0)
    assert len(run("--only", "q01").requests) == (cause == "error")  # only the call that failed


@pytest.mark.parametrize("call", [("leap", {}), ("load_skill", "{broken"), ("load_skill", {})])
def test_a_models_bad_tool_call_is_scored(run, call):
    assert run("--only", "q01", respond=in_order({"calls": [call]})).record.score == 0


def streamed_graph(episode):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="main", base_url=episode.base_url, api_key="none", streaming=True)
    agent = create_agent(model, [skill_loader(episode)], system_prompt="Load.")
    return agent.invoke({"messages": list(episode.task.turns)})["messages"][-1].text


def streamed_sdk(episode):
    import asyncio

    import agents
    from openai import AsyncOpenAI

    async def converse():
        agents.set_tracing_disabled(True)
        async with AsyncOpenAI(base_url=episode.base_url, api_key="none") as client:
            model = agents.OpenAIChatCompletionsModel("main", client)
            tools = [agents.function_tool(skill_loader(episode))]
            agent = agents.Agent(name="agent", instructions="Load.", tools=tools, model=model)
            result = agents.Runner.run_streamed(agent, episode.task.turns[0])
            async for _ in result.stream_events():
                pass
        return result.final_output

    return asyncio.run(converse())


def skill_loader(episode):
    def load_skill(name: str) -> str:
        """Load a policy's text."""
        return next(doc.text for doc in episode.suite.documents if doc.name == name)

    return load_skill


@pytest.mark.parametrize("pattern", [streamed_graph, streamed_sdk])
@pytest.mark.parametrize(
    ("respond", "ending"), [(faithful, "answered"), (in_order(LOAD), "step_limit")]
)
def test_a_framework_streams_and_its_own_turn_limit_is_scored(tmp_path, pattern, respond, ending):
    own = replace(bench.EXPERIMENT, patterns={"own": pattern})
    flags = ("--pattern", "own", "--only", "q05")
    record = play(tmp_path, *flags, respond=respond, experiment=own).record
    assert (record.ending, record.score) == (ending, ending == "answered")
    assert play(tmp_path, *flags, experiment=own).requests == []
