"""`episode.base_url`, called as frameworks call it. tests/examples has the real frameworks."""

import json
import os
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime, timezone
from http.client import HTTPConnection
from urllib.parse import urlsplit

import httpx2
import pytest
from fake_server import Raw, completion, serve
from scripted import in_order, play

import bench
from studies import decide

RIGHT = "So:\nANSWER: 20.16"
BUDGET = 15  # calls, for a question of the built-in suite
HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [bench.schema(bench.Tool("look", "Look.", str, {"at": "What."}))]
LOOK = {"calls": [("look", {"at": "it"})]}
OVERFLOW = Raw(400, {"error": {"message": "too long", "code": "context_length_exceeded"}})
HTTP = httpx2.Client(trust_env=False)


def chat(episode, messages=HELLO, route="/chat/completions", timeout=10, **body):
    body = {"model": "main", "messages": messages, **body}
    response = HTTP.post(episode.base_url + route, json=body, timeout=timeout)
    if response.is_error:
        raise RuntimeError(response.text)
    return response.json()["choices"][0]["message"]


def user(text):
    return [{"role": "user", "content": text}]


@pytest.fixture
def run(tmp_path):
    def run(pattern, *replies, flags=("--only", "q01"), respond=None):
        experiment = replace(bench.EXPERIMENT, patterns={"own": pattern})
        respond = respond or in_order(*replies or [{"content": RIGHT}])
        return play(tmp_path, "--pattern", "own", *flags, respond=respond, experiment=experiment)

    return run


def resumes_untouched(run, pattern, first, **how):
    log = first.folder / "episodes.jsonl"
    before = log.read_bytes()
    again = run(pattern, **how)
    return (again.code, again.requests, log.read_bytes()) == (0, [], before)


def test_the_official_client_streams_calls_and_text(run):
    from openai import OpenAI

    seen = []

    def pattern(episode):
        client = OpenAI(base_url=episode.base_url, api_key="none")
        assert [model.id for model in client.models.list()] == ["main"]
        more = {"model": "main", "temperature": 1, "stream_options": {"include_usage": True}}
        for _ in range(2):
            with client.chat.completions.stream(messages=HELLO, **more) as stream:
                seen.append(stream.get_final_completion())
        return seen[-1].choices[0].message.content

    two = {"calls": [("look", {"at": "a"}), ("look", "{broken")]}
    record = run(pattern, two, {"content": f"<think>Hm.</think>{RIGHT}"}).record
    calls = seen[-2].choices[0].message.tool_calls
    assert [call.function.arguments for call in calls] == ['{"at": "a"}', "{broken"]
    assert len({call.id for call in calls}) == 2 and seen[-2].id != seen[-1].id
    assert seen[-1].choices[0].message.content == RIGHT
    assert seen[-1].usage.prompt_tokens == record.calls[1].usage.prompt_tokens > 0
    assert record.score == 1


def test_a_request_reaches_the_server_plain_with_the_runs_sampling_where_it_sets_none(run):
    def pattern(episode):
        parts = [{"type": "text", "text": doc.text} for doc in episode.suite.documents[:2]]
        messages = [{"role": "developer", "content": parts}, *HELLO]
        chat(episode, messages, temperature=None, tools=[], metadata={"agent": "reader"})
        own = {"temperature": 0.9, "max_completion_tokens": 99, "presence_penalty": 1}
        chat(episode, model="gpt-4o", store=True, **own)
        return chat(episode, messages[:1] + user("Again"))["content"]

    done = run(pattern, flags=("--only", "q01", "--seed", 7))
    first, second, _ = done.requests
    assert [first[key] for key in ("temperature", "seed", "max_tokens")] == [0, 7, 2048]
    assert [second[key] for key in ("temperature", "max_tokens", "presence_penalty")] == [
        0.9,
        99,
        1,
    ]
    assert not {"tools", "metadata", "store", "max_completion_tokens"} & {*first, *second}
    assert (first["messages"][0]["role"], second["model"]) == ("system", "scripted")
    assert [call.agent for call in done.record.calls] == ["reader", "agent", "agent2"]
    assert len(done.record.calls[0].docs) == 2


@pytest.mark.parametrize("limit", ["max_tokens", "max_completion_tokens"])
@pytest.mark.parametrize(
    ("flags", "sent", "said"),
    [
        ("--max-tokens 50", [50, 1.5, 1], "0 (1.5 for own), thinking off, at most 50 tokens"),
        ("--temperature 0 --seed 42", [99999, 0, 42], "0, thinking off, at most 99,999 tokens"),
        ("--temperature 0.3 --seed 7 --max-tokens 100000", [99999, 0.3, 7], "0.3, thinking"),
    ],
)
def test_a_flag_that_the_user_gave_holds_and_the_report_says_what_was_sent(
    run, limit, flags, sent, said
):
    def pattern(episode):
        return chat(episode, temperature=1.5, seed=1, **{limit: 99999})["content"]

    flags = ("--only", "q01", *flags.split())
    done = run(pattern, flags=flags)
    assert [done.requests[0][key] for key in ("max_tokens", "temperature", "seed")] == sent
    assert f"Temperature {said}" in (done.folder / "README.md").read_text("utf-8").replace("\\", "")
    assert resumes_untouched(run, pattern, done, flags=flags)


def test_an_agent_cannot_lift_the_reply_limit_with_a_negative_one(run):
    done = run(lambda episode: chat(episode, max_tokens=-1)["content"])
    assert done.requests[0]["max_tokens"] == 2048


def tool(name):
    return {"type": "function", "function": {"name": name}}


@pytest.mark.parametrize(
    ("choice", "offered", "mode"),
    [
        (tool("b"), "b", "required"),
        ({"allowed_tools": {"mode": "auto", "tools": [tool("a"), tool("c")]}}, "ac", "auto"),
        ("required", "abc", "required"),
    ],
)
def test_only_the_tools_that_tool_choice_names_are_offered(run, choice, offered, mode):
    done = run(lambda e: chat(e, tools=list(map(tool, "abc")), tool_choice=choice)["content"])
    for request in (*done.requests, done.record.calls[0].request):
        assert (request["tools"], request["tool_choice"]) == (list(map(tool, offered)), mode)


@pytest.mark.parametrize(
    ("roles", "sent"),
    [
        ("system system user", [("system", "0\n\n1"), ("user", "2")]),
        ("system user developer", [("system", "0\n\n2"), ("user", "1")]),
        ("user system user", [("system", "1"), ("user", "0"), ("user", "2")]),
        ("user assistant system", [("user", "0"), ("assistant", "1"), ("user", "2")]),
    ],
)
def test_system_messages_are_merged_into_the_first(run, roles, sent):
    messages = [{"role": role, "content": str(n)} for n, role in enumerate(roles.split())]
    (request,) = run(lambda episode: chat(episode, messages)["content"]).requests
    assert [(message["role"], message["content"]) for message in request["messages"]] == sent


@pytest.mark.parametrize(("temperature", "seeds"), [(0.7, [42, 43, 44]), (0, [42])])
def test_an_agent_that_samples_one_prompt_again_gets_another_seed(run, temperature, seeds):
    def pattern(episode):
        return [chat(episode, temperature=temperature) for _ in range(3)][-1]["content"]

    done = run(pattern)
    assert [request["seed"] for request in done.requests] == seeds
    assert resumes_untouched(run, pattern, done)


def noisy(words="Go on."):
    """It makes up all that it can afresh, and needs the model to quote one such value."""

    def pattern(episode):
        key, now = str(uuid.uuid4()), datetime.now(timezone.utc).isoformat()
        extra = {"user": os.urandom(4).hex(), "metadata": {"run": key}, "prompt_cache_key": now}
        history = user(f"{words} It is {now} ({time.time()}) in “{uuid.uuid4().hex}”. Use {key}")
        (call,) = chat(episode, history, tools=TOOLS, **extra)["tool_calls"]
        assert key in call["function"]["arguments"]
        call["id"] = os.urandom(4).hex()
        history.append({"role": "assistant", "tool_calls": [call], "id": os.urandom(4).hex()})
        history.append({"role": "tool", "tool_call_id": call["id"], "content": "Found."})
        return chat(episode, history, tools=TOOLS, **extra)["content"]

    return pattern


def quoting(body):
    if len(body["messages"]) > 1:
        return completion(body, RIGHT)
    return completion(body, calls=[("look", {"at": body["messages"][0]["content"][-36:]})])


def test_values_made_up_afresh_do_not_break_replay(run):
    first = run(noisy(), respond=quoting)
    _, asked, result = first.requests[1]["messages"]
    assert first.record.score == 1 and asked["tool_calls"][0]["id"] == result["tool_call_id"]
    assert "fresh" not in first.requests[0]
    assert first.record.calls[0].request["messages"] == first.requests[0]["messages"]
    assert resumes_untouched(run, noisy(), first)


@pytest.mark.parametrize(
    "change", [("Go on.", "Go on!"), ("2020-01-01T10:00", "2020-01-01T11:00"), ("1" * 32, "2" * 32)]
)
def test_a_real_change_of_prompt_is_run_again(run, change):
    assert [len(run(noisy(words), respond=quoting).requests) for words in change] == [2, 2]


def test_a_uuid_in_the_question_is_part_of_the_work(run, tmp_path):
    (tmp_path / "suite/docs").mkdir(parents=True)
    (tmp_path / "suite/docs/fees.md").write_text("The fee is 20.16.")
    for _ in range(2):
        (tmp_path / "suite/questions.csv").write_text(f"question,answer\n{uuid.uuid4()}?,20.16\n")
        flags = ("--suite", tmp_path / "suite")
        done = run(lambda e: chat(e, user(e.task.turns[0]))["content"], flags=flags)
        assert len(done.requests) == 1


def looping(episode):
    while (message := chat(episode, tools=TOOLS)).get("tool_calls"):
        pass
    return message["content"]


def wrapping(episode):
    try:
        return looping(episode)
    except RuntimeError:
        pass
    raise KeyError("the agent failed")


def retrying(episode):
    for _ in range(BUDGET + 2):
        with suppress(RuntimeError):
            return looping(episode)
    return "I give up, but guess\nANSWER: 20.16"


@pytest.mark.parametrize("pattern", [wrapping, retrying])
@pytest.mark.parametrize(
    ("reply", "ending"),
    [(LOOK, "step_limit"), (OVERFLOW, "context_overflow"), (Raw(401, "Who?"), "error")],
)
def test_an_ending_survives_whatever_the_framework_makes_of_it(run, pattern, reply, ending):
    done = run(pattern, reply)
    assert (done.record.ending, done.record.score) == (ending, None if ending == "error" else 0)
    if ending == "error":
        assert len(done.requests) == 1 and "401" in done.record.explanation
    else:
        assert len(done.record.calls) == (BUDGET if reply is LOOK or pattern is retrying else 1)
        assert resumes_untouched(run, pattern, done)


def test_a_replay_miss_is_stale_though_the_framework_swallows_it(run):
    def careful(episode):
        answer = looping(episode)
        with suppress(RuntimeError):
            chat(episode, user("Sure?"))
        return answer

    run(looping)
    done = run(careful)
    assert (len(done.requests), len(done.record.calls)) == (1, 2)


def two_samples(episode):
    chat(episode, seed=1), chat(episode, seed=2)
    return "By vote:\nANSWER: 20.16"


def falling_back(episode):
    draft = chat(episode)["content"]
    with suppress(RuntimeError):
        while True:
            chat(episode, user("Check."))
    return draft


def strict(episode):
    return {"look": RIGHT}[chat(episode, tools=TOOLS)["tool_calls"][0]["function"]["name"]]


@pytest.mark.parametrize(
    ("pattern", "replies", "ending", "score"),
    [
        (lambda episode: RIGHT, [], "answered", 1),
        (lambda episode: bench.ask(episode, bench.Agent("a", "b"), "c"), [], "answered", 1),
        (looping, [{"content": RIGHT, "finish": "length"}], "cut_off", 0),
        (looping, [{"content": ""}], "empty", 0),
        (two_samples, [{"content": RIGHT}, {"content": "So", "finish": "length"}], "answered", 1),
        (falling_back, [{"content": RIGHT}, {"content": "Hm."}], "answered", 1),
        (strict, [{"calls": [("leap", {})]}], "bad_output", 0),
        (lambda episode: chat(episode)["typo"], [], "error", None),
        (chat, [], "error", None),
    ],
)
def test_what_a_pattern_returns_or_raises_is_put_down_to_whoever_caused_it(
    run, pattern, replies, ending, score
):
    record = run(pattern, *replies).record
    assert (record.ending, record.score) == (ending, score)


@pytest.mark.parametrize(
    ("request_", "fix"),
    [
        ({"route": "/responses"}, "OpenAIChatCompletionsModel"),
        ({"route": "/embeddings"}, "a server of its own"),
        ({"n": 3}, "call again"),
        ({"tools": TOOLS, "tool_choice": tool("leap")}, "not among the request's tools"),
        ({"tools": TOOLS, "response_format": {"type": "json_schema"}}, "output_type"),
        ({"tools": TOOLS, "response_format": {"type": "json_object"}}, "output_type"),
        ({"messages": user([{"type": "image_url"}])}, "leave out the image_url"),
        ({"messages": "Hello"}, "no valid chat request"),
    ],
)
def test_what_is_not_served_is_an_error_that_names_the_fix(run, request_, fix):
    def pattern(episode):
        with pytest.raises(RuntimeError, match=fix):
            chat(episode, **request_)
        return RIGHT

    record = run(pattern).record
    assert record.score is None and fix in record.explanation


@pytest.mark.parametrize("calls", [4, BUDGET + 5])
def test_parallel_calls_keep_the_budget_and_resume_in_any_order(run, calls):
    together, order = threading.Barrier(4, timeout=10), list(range(calls))

    def respond(body):
        if int(body["messages"][0]["content"]) < 4:
            together.wait()
        return completion(body, RIGHT)

    def pattern(episode):
        with ThreadPoolExecutor(8) as pool:
            futures = [pool.submit(chat, episode, user(str(n))) for n in order]
        return [future.result()["content"] for future in futures].pop()

    flags = ("--only", "q01", "--jobs", 8)
    first = run(pattern, respond=respond, flags=flags)
    assert len(first.requests) == len(first.record.calls) == min(calls, BUDGET)
    assert first.record.ending == ("answered" if calls < BUDGET else "step_limit")
    order.reverse()
    assert resumes_untouched(run, pattern, first, flags=flags)


@pytest.mark.parametrize("asks_again", [True, False])
def test_a_clients_time_out_is_neither_paid_twice_nor_scored(run, asks_again):
    arrived, timed_out = threading.Event(), threading.Event()

    def respond(body):
        arrived.set()
        timed_out.wait()
        return completion(body, RIGHT)

    def pattern(episode):
        # The client gives up when the model has its request, however long that took to arrive.
        url = urlsplit(f"{episode.base_url}/chat/completions")
        with closing(HTTPConnection(url.netloc)) as client:
            client.request("POST", url.path, json.dumps({"model": "main", "messages": HELLO}))
            arrived.wait(600)
        timed_out.set()
        return chat(episode, timeout=600)["content"] if asks_again else "Sorry."

    done = run(pattern, respond=respond)
    assert len(done.requests) == len(done.record.calls) == 1
    assert done.record.score == 1 if asks_again else "time-out" in done.record.explanation


def test_an_endpoint_takes_only_its_own_calls_and_closes_with_its_episode(run):
    opened = []

    def branch(episode, text):
        stranger = episode.base_url.rsplit("/", 2)[0] + "/v1/chat/completions"
        assert HTTP.post(stranger, json={"messages": HELLO}).status_code == 404
        chat(episode, user(text))
        opened.append(episode._endpoint)
        return episode.base_url

    def pattern(episode):
        assert len({*episode.in_parallel(branch, ["a", "b"])}) == 2
        assert episode._endpoint is None
        branch(episode, "c")
        return RIGHT

    record = run(pattern).record
    assert [call.request["messages"][0]["content"] for call in record.calls] == ["a", "b", "c"]
    assert record.score == 1 and {endpoint.fileno() for endpoint in opened} == {-1}


def test_a_users_own_agent_enters_the_race(tmp_path):
    race = replace(decide.EXPERIMENT, patterns={**decide.EXPERIMENT.patterns, "own": looping})
    flags = ("--pattern", "single,own", "--quick")
    done = play(tmp_path, *flags, respond=in_order({"content": RIGHT}), experiment=race)
    assert sorted(r.score for r in done.records if r.pattern == "own") == [0, 1]
    assert "Build " in (done.folder / "README.md").read_text("utf-8")


def test_a_proxy_does_not_get_the_calls(run, monkeypatch):
    def pattern(episode):
        url = f"{episode.base_url}/chat/completions"
        return httpx2.post(url, json={"messages": HELLO}).json()["choices"][0]["message"]["content"]

    with serve(completion) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "intranet")
        assert (run(pattern).record.score, proxy.paths) == (1, [])
