"""Code written for OpenAI's client works on `episode.client`."""

from dataclasses import replace

import openai
import pytest
from fake_server import completion
from scripted import play

import bench

TOOLS = [bench.schema(bench.Tool("add", "Add.", str, {"sum": "The sum."}))]


def respond(body):
    if body["messages"][-1]["role"] == "tool":
        return completion(body, "ANSWER: 3")
    return completion(body, calls=[("add", {"sum": "1+2"})])


@pytest.mark.parametrize(
    "sent_back",
    [
        lambda message: message,
        lambda message: message.model_dump(exclude_none=True),
        lambda message: message.to_dict(),
        lambda m: {"role": m.role, "content": m.content, "tool_calls": m.tool_calls},
    ],
)
def test_a_tool_loop_from_openais_guide_runs_and_resumes(tmp_path, sent_back):
    def mine(episode):
        messages = [{"role": "user", "content": "1+2?"}]
        while True:
            response = episode.client.chat.completions.create(
                messages=messages,
                tools=TOOLS,
                max_completion_tokens=77,
                stop=None,
                top_p=openai.omit,
            )
            choice, usage = response.choices[0], response.usage
            assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
            openai.types.chat.ChatCompletion.model_validate(response.model_dump())
            if choice.finish_reason == "stop":
                return choice.message.content
            messages.append(sent_back(choice.message))
            for call in choice.message.tool_calls:
                assert (call.type, call.function.name) == ("function", "add")
                messages.append({"role": "tool", "tool_call_id": call.id, "content": "3"})

    what = replace(bench.EXPERIMENT, patterns={"mine": mine})
    run = play(tmp_path, "--only", "q01", experiment=what, respond=respond)
    last = run.requests[1]
    assert (run.record.answer, last["max_tokens"], last["temperature"]) == (3, 77, 0)
    assert last["messages"][1]["tool_calls"][0]["id"] == last["messages"][2]["tool_call_id"]
    assert not {"stop", "top_p"} & last.keys()
    assert play(tmp_path, "--only", "q01", experiment=what).requests == []


def test_a_stream_arrives_in_one_piece(tmp_path):
    def mine(episode):
        messages = [{"role": "tool", "content": "3"}]
        chunks = episode.client.chat.completions.create(messages=messages, stream=True)
        return "".join(chunk.choices[0].delta.content for chunk in chunks)

    what = replace(bench.EXPERIMENT, patterns={"mine": mine})
    run = play(tmp_path, "--only", "q01", experiment=what, respond=respond)
    assert run.record.answer == 3 and "stream" not in run.requests[0]
