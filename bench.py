"""Should a job be split across agents? Five patterns do the same work on one local model.

    single      one agent holds every document
    skills      one agent loads documents as it needs them
    subagents   a supervisor with no documents asks specialists who have one each
    handoffs    specialists pass one conversation between them
    router      one call picks specialists, they work in parallel, one step combines

The work is policy questions, marked against calculator.py, and a coding task, marked by hidden
tests. Every word that the model is sent stands in this file or in the suite.

    python bench.py --pattern skills --seed 42
    python bench.py decide --suite DIR
"""

from __future__ import annotations

import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import Any

from kestrel_bench import (
    Document,
    Episode,
    Experiment,
    Grade,
    Repairs,
    Reply,
    Task,
    ToolCall,
    built_in_suite,
    diagnose,
    is_right,
    main,
    read_value,
    unwrap,
)

# The rest of this file is for reading and forking, and may change between releases.
__all__ = ["EXPERIMENT", "PATTERNS", "Agent", "Tool", "ask", "converse", "file_tools", "run"]
__all__ += ["closing", "handoffs", "router", "single", "skills", "subagents"]

Message = dict[str, Any]
Put = Callable[..., tuple["Agent", Reply]]

# A copy of this file runs anywhere: what doesn't stand beside it comes from the installed package.
SUITE = built_in_suite(__file__)
import calculator  # noqa: E402
import shops  # noqa: E402

# ---- The prompts -------------------------------------------------------------------------------

# Every system prompt is SHARED, then the suite's own instructions if it has any, then a role.
SHARED = (
    "You work for {business}. Go by the company's written policies and the facts that you are "
    "given, and never guess a number."
)
POLICY = "The {name} policy:\n\n{text}"

SINGLE = "You have all of the policies.\n\n{policies}"
SKILLS = (
    "Each policy is a skill. Before you answer, call load_skill for every policy that the task "
    "needs and that you have not loaded yet.\n\nThe skills:\n{menu}"
)
SUPERVISOR = (
    "Each policy is held by a specialist. Before you answer, ask the specialist for every policy "
    "that the task needs, then combine what they tell you. A specialist sees only its own policy "
    "and your request, so put every relevant fact in the request.\n\nThe specialists:\n{menu}"
)
SPECIALIST = (
    "You are the {name} specialist. Work out the part of the request that your policy covers, "
    "give the rules and figures that apply, and say what depends on another policy. If the "
    "request is for code, put your part of the code in your reply.\n\n{policy}"
)
FRONT_DESK = (
    "You are the front desk, and hold no policy. Call transfer_to for a specialist whose policy "
    "the task needs.\n\nThe specialists:\n{menu}"
)
HANDOFF_SPECIALIST = (
    "You are the {name} specialist. Work out the part of the task that your policy covers. If the "
    "task needs a policy that you lack, call transfer_to for the specialist who holds it; "
    "otherwise finish the task.\n\nThe specialists:\n{menu}\n\n{policy}"
)
ROUTER = (
    "Each policy is held by a specialist. You do not do the task: you choose the specialist for "
    "every policy that it needs.\n\nThe specialists:\n{menu}"
)
COMBINER = (
    "Each policy is held by a specialist, and their reports come with the task. Combine what they "
    "tell you."
)

# These close the user's turn, because small models overlook them in a system prompt.
ASK_FOR_ANSWER = (
    "When you have what you need, show your working briefly, and end your reply with a last line "
    "in this form:\nANSWER: <{form}>"
)
FORMS = {
    "number": "number",
    "text": "short answer",
    "contains": "short answer",
    "yes_no": "yes or no",
    "date": "date as YYYY-MM-DD",
    "choice": "the option's label",
    "set": "every item, separated by commas",
}
# Offered on all of a suite's questions or on none, so that it hints at nothing.
OR_NOT_STATED = "\nIf the policies don't settle the question, end with:\nANSWER: NOT STATED"
ASK_FOR_FILE = (
    "Read the file with read_file, save the whole new file with write_file, and check it with "
    "run_tests. Only the saved file counts."
)
ASK_FOR_ROUTE = (
    "Which specialists does this need? End your reply with a last line in this form:\n"
    "ROUTE: <names, separated by commas>"
)
NOBODY = re.compile(r"(none|nobody|no one|no specialists?|n a|null)\b")  # a route that is empty
NO_ROUTE = "Error: your reply does not end with a ROUTE line that names a specialist."

CODING_TASK = (
    "Complete the functions in kestrel.py so that they follow the company's policies exactly. "
    "Hidden tests will check every rule."
)
STARTER = "kestrel.py is now:\n\n```python\n{starter}```"
REPORT = "Report from the {name} specialist:\n{text}"
UNFINISHED = "[This reply is incomplete: {ending}]"
HANDOUT = "You now have every policy that the task needs, so finish it yourself.\n\n{policies}"
FOLLOW_UP = "Asked earlier, and answered already:\n{earlier}\n\nAnswer only this follow-up:\n{last}"
UNKNOWN = "Error: unknown {what}. The known names are: {known}."

# ---- Agents, and the one loop that runs them ---------------------------------------------------


@dataclass(frozen=True)
class Tool:
    """`run` returns the result, or the agent who takes over. Every parameter is required text."""

    name: str
    description: str
    run: Callable[..., str | Agent]
    parameters: Mapping[str, str] = field(default_factory=dict)  # name: description
    schema: Message | None = None  # in place of those, for a user's tool with typed parameters


@dataclass(frozen=True)
class Agent:
    name: str
    system: str
    tools: tuple[Tool, ...] = ()
    model: str = "main"  # a study may give an agent the "second" model
    sampling: Mapping[str, Any] = field(default_factory=dict)  # overrides the episode's


def run(
    episode: Episode, agent: Agent, history: list[Message], *extra: Tool
) -> tuple[Agent, Reply]:
    """Call the model and its tools until it replies without one. `history` grows in place.

    Whoever speaks has the `extra` tools too. Returns the agent who spoke last, and its reply.
    """
    while episode.calls_left:
        response = episode.client.chat.completions.create(
            model=agent.model,
            messages=[{"role": "system", "content": agent.system}, *history],
            tools=[schema(tool) for tool in (*agent.tools, *extra)],
            metadata={"agent": agent.name},
            **{**episode.sampling, **agent.sampling},
        )
        reply = response.choices[0].message
        history.append(reply.as_message())
        if not reply.tool_calls:  # a reply that was cut off has none, so it runs nothing
            return agent, reply
        successor = None
        for call in reply.tool_calls:
            result = use_tool(agent, call, *extra)
            if isinstance(result, Agent) and successor:
                result = f"Error: {successor.name} has already taken over."
            elif isinstance(result, Agent):
                successor, result = result, f"{result.name} has taken over."
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        agent = successor or agent
    history.append({"role": "assistant", "content": ""})  # a next turn needs the roles to alternate
    return agent, Reply(ending="step_limit")


def schema(tool: Tool) -> Message:
    fields = {key: {"type": "string", "description": text} for key, text in tool.parameters.items()}
    parameters = tool.schema or {"type": "object", "properties": fields, "required": list(fields)}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def use_tool(agent: Agent, call: ToolCall, *extra: Tool) -> str | Agent:
    tools = {tool.name: tool for tool in (*agent.tools, *extra)}
    if not (tool := tools.get(call.function.name)):
        return unknown("tool", tools)
    if call.arguments is None:
        return "Error: the arguments must be a JSON object."
    if tool.schema:
        return tool.run(**call.arguments)
    given = call.texts()  # a number is as good as its text
    if lacking := [key for key in tool.parameters if key not in given]:
        return f"Error: {tool.name} needs a string for: {', '.join(lacking)}."
    return tool.run(**{key: given[key] for key in tool.parameters})


def put(episode: Episode, agent: Agent, history: list[Message], *turn: str) -> tuple[Agent, Reply]:
    """Put one turn to an agent, closed by the request for an answer or a file."""
    history.append(user(*turn, *filter(None, [closing(episode)])))
    return run(episode, agent, history, *user_tools(episode))


def converse(episode: Episode, agent: Agent, put: Put = put) -> Reply:
    """Put the task's turns to an agent in one conversation. The last reply is the one marked."""
    history: list[Message] = []
    for turn in episode.turns():
        agent, reply = put(episode, agent, history, turn)
    return reply


def ask(episode: Episode, agent: Agent, request: str, earlier: Iterable[Message] = ()) -> str:
    """An agent's reply to one request, for another agent to read."""
    _, reply = run(episode, agent, [*earlier, user(request)])
    if reply.ending == "answered":
        return reply.content
    return f"{reply.content}\n\n{UNFINISHED.format(ending=reply.ending.replace('_', ' '))}".strip()


# ---- What the patterns share -------------------------------------------------------------------


def user(*paragraphs: str) -> Message:
    return {"role": "user", "content": "\n\n".join(paragraphs)}


def system(episode: Episode, role: str, **parts: str) -> str:
    menu = "\n".join(f"- {doc.name}: {doc.description}" for doc in episode.suite.documents)
    between = f"\n\n{episode.suite.instructions}\n\n" if episode.suite.instructions else " "
    return (
        SHARED.format(business=episode.suite.business) + between + role.format(menu=menu, **parts)
    )


def policy(doc: Document) -> str:
    return POLICY.format(name=doc.name, text=doc.text.strip())


def specialist(episode: Episode, doc: Document) -> Agent:
    return Agent(doc.name, system(episode, SPECIALIST, name=doc.name, policy=policy(doc)))


def closing(episode: Episode) -> str:
    if episode.workspace:
        return ASK_FOR_FILE
    if episode.task.data.type == "reply":  # the whole reply is the answer
        return ""
    way_out = OR_NOT_STATED if episode.suite.has_unsettled else ""
    return ASK_FOR_ANSWER.format(form=FORMS[episode.task.data.form]) + way_out


def unknown(what: str, known: Iterable[str]) -> str:
    return UNKNOWN.format(what=what, known=", ".join(known) or "none")


def user_tools(episode: Episode) -> Iterator[Tool]:
    """The functions of --tools. They go to whichever agent answers the user."""
    for tool in episode.tools:
        call = partial(episode.use_tool, tool.name)
        yield Tool(tool.name, tool.description, call, schema=tool.schema)


def file_tools(episode: Episode) -> tuple[Tool, ...]:
    if not (file := episode.workspace):
        return ()

    def write_file(content: str) -> str:
        file.write(content)
        return "Saved kestrel.py."

    content = {"content": "The whole file."}
    return (
        Tool("read_file", "Read kestrel.py.", file.read),
        Tool("write_file", "Replace kestrel.py.", write_file, content),
        Tool("run_tests", "Run the public tests on kestrel.py.", file.public_report),
    )


# ---- The five patterns -------------------------------------------------------------------------


def single(episode: Episode) -> Reply:
    """One agent has every document in its system prompt."""
    return converse(episode, generalist(episode))


def generalist(episode: Episode) -> Agent:
    policies = "\n\n".join(policy(doc) for doc in episode.suite.documents)
    return Agent("agent", system(episode, SINGLE, policies=policies), file_tools(episode))


def skills(episode: Episode) -> Reply:
    """One agent loads whole documents with a tool, as it needs them.

    A document is a tool result, so it stays in the conversation.
    """
    return converse(episode, learner(episode))


def learner(episode: Episode) -> Agent:
    policies = {doc.name: policy(doc) for doc in episode.suite.documents}

    def load_skill(name: str) -> str:
        return policies.get(name.strip().lower()) or unknown("skill", policies)

    load = Tool("load_skill", "Load a policy's text.", load_skill, {"name": "The skill's name."})
    return Agent("agent", system(episode, SKILLS), (load, *file_tools(episode)))


def subagents(episode: Episode) -> Reply:
    """A supervisor asks specialists, who hold one document each.

    A document is in a specialist's own conversation, and only the specialist's reply returns.
    """
    return converse(episode, supervisor(episode))


def supervisor(episode: Episode, specialist: Callable[..., Agent] = specialist) -> Agent:
    def consult(doc: Document) -> Tool:
        return Tool(
            f"ask_{doc.name}",
            f"Ask the {doc.name} specialist.",
            lambda request: ask(episode, specialist(episode, doc), request),
            {"request": "What you need, with every relevant fact."},
        )

    tools = (*map(consult, episode.suite.documents), *file_tools(episode))
    return Agent("supervisor", system(episode, SUPERVISOR), tools)


def handoffs(episode: Episode) -> Reply:
    """Specialists with one document each pass the conversation between them.

    A document is in a system prompt, so it leaves the conversation when its agent does.
    """
    return converse(episode, front_desk(episode))


def front_desk(episode: Episode) -> Agent:
    documents = {doc.name: doc for doc in episode.suite.documents}

    def transfer_to(agent: str) -> str | Agent:
        if not (doc := documents.get(agent.strip().lower())):
            return unknown("agent", documents)
        prompt = system(episode, HANDOFF_SPECIALIST, name=doc.name, policy=policy(doc))
        return Agent(doc.name, prompt, tools)

    transfer = Tool(
        "transfer_to",
        "Hand the task to a specialist, who will see this whole conversation and the same file.",
        transfer_to,
        {"agent": "The specialist's name."},
    )
    tools = (transfer, *file_tools(episode))
    return Agent("front_desk", system(episode, FRONT_DESK), tools)


def router(episode: Episode, put: Put = put) -> Reply:
    """One call picks specialists, they work in parallel, and one call combines their reports.

    Each chosen specialist sees the user's words, and none sees another's reply.
    """
    combiner = Agent("combiner", system(episode, COMBINER), file_tools(episode))
    history: list[Message] = []

    def consult(branch: Episode, doc: Document) -> str:
        text = ask(branch, specialist(episode, doc), request, history)
        return REPORT.format(name=doc.name, text=text)

    for turn in episode.turns():
        request = turn
        if episode.workspace:  # neither the router nor a specialist has the file tools
            request += "\n\n" + STARTER.format(starter=episode.workspace.read())
        chosen, reply = route(episode, [*history, user(request, ASK_FOR_ROUTE)])
        if reply.ending == "answered":
            reports = episode.in_parallel(consult, chosen)
            _, reply = put(episode, combiner, [*history], turn, *reports)
        history += [user(turn), reply.as_message()]
    return reply


def route(episode: Episode, history: list[Message]) -> tuple[list[Document], Reply]:
    documents = {doc.name: doc for doc in episode.suite.documents}
    while True:
        _, reply = run(episode, Agent("router", system(episode, ROUTER)), history)
        if reply.ending != "answered":
            return [], reply
        line = last_line(re.sub("[`*]", "", reply.content), "ROUTE")
        names = re.findall(r"\w+", line.lower())
        chosen = [documents[name] for name in dict.fromkeys(names) if name in documents]
        if chosen or NOBODY.match(" ".join(names)):  # then the combiner answers with no reports
            return chosen, reply
        history.append(user(unknown("specialist", documents) if names else NO_ROUTE, ASK_FOR_ROUTE))


# To try a pattern of your own, write one more function and add it here.
PATTERNS: dict[str, Callable[[Episode], Reply]] = {
    "single": single,
    "skills": skills,
    "subagents": subagents,
    "handoffs": handoffs,
    "router": router,
}

# ---- The tasks, and how they are marked --------------------------------------------------------


def last_line(text: str, label: str) -> str:
    """What follows `label:` on the last line, if that is how it starts."""
    last = (text.strip().splitlines() or [""])[-1]
    found = re.fullmatch(rf"[#\s]*{label}\s*:\s*(.+)", last, re.IGNORECASE)
    return found[1] if found else ""


def answer_line(text: str, question: Any) -> str:
    """What follows ANSWER: at the end of a reply, without its markup. Empty if there is none."""
    return "" if question.type == "reply" else last_line(unwrap(text), "ANSWER")


def mark(text: str, question: Any) -> tuple[object, bool | None]:
    """Return the value that a reply gives, and its mark: True, False, or None for unsure.

    Right: the answer line has the expected value (a number within half a cent), and all else in it
    is harmless: markup, small words, or the words of the question.
    Wrong: it gives another number, unit, date or option, or shares no word with the expected text.
    Unsure: anything else, such as "not 5", "5 or 6", or a reply with no answer line.
    """
    given = answer_line(text, question)
    return (read_value(given, question), is_right(given, question)) if given else (None, None)


def grade(episode: Episode, reply: Reply | str) -> Grade:
    reply = episode.as_reply(reply)
    if file := episode.workspace:  # the file as last saved counts, whatever the ending
        passed = sum(case.passed for case in file.run_hidden())
        total = len(episode.task.data.hidden)
        marks = Grade(ending=reply.ending, score=passed / total, passed=passed, expected=total)
        return diagnose(episode, marks, calculator.work)

    # A reply's content comes without its reasoning, so an answer in <think> is no answer.
    text = reply.content if reply.ending == "answered" else ""  # cut off is wrong, whatever it says
    question = episode.task.data
    value, right = mark(text, question)
    given = answer_line(text, question)
    # A person or a judge settles an unsure mark. Against the calculator it is wrong.
    unsure = bool(text) and right is None and not question.is_calculated
    if unsure:
        answer: object = given or text
    else:
        answer = value if question.is_calculated or isinstance(value, Decimal) else given or None
    has_answer = question.type == "reply" or (given and answer is not None)
    marks = Grade(
        ending="no_answer" if text and not has_answer else reply.ending,
        score=float(bool(right)),
        unsure=unsure,
        answer=answer,
        expected=question.answer,
        given="" if question.is_calculated else given or text,
    )
    return diagnose(episode, marks, calculator.work)  # says why it failed; the score stays


def tasks(options: Namespace) -> Iterator[Task]:
    suite = options.suite
    generated = shops.problems(suite) if suite.figures else {}
    for question in suite.questions[:2] if options.quick else suite.questions:
        turns, docs = len(question.turns), len(question.docs)
        kind = f"{turns} turns" if turns > 1 else {0: "", 1: "1 doc"}.get(docs, f"{docs} docs")
        yield Task(
            id=question.id,
            round="questions",
            turns=question.turns,
            data=question,
            suite=suite,
            cluster=question.template,
            problem=generated.get(question.id) or suite.problem(question),
            kind="not stated" if question.unsettled else kind,
            topic=question.topic,
            max_calls=12 + len(suite.documents),
            max_tokens=2048,
        )
    if suite.coding and not options.quick:
        yield Task(
            id="kestrel",
            round="coding",
            turns=(CODING_TASK,),
            data=suite.coding,
            suite=suite,
            max_calls=30,
            max_tokens=4096,
            needs_sandbox=True,
        )


def fresh_agent(episode: Episode) -> Reply:
    """What `explain` compares a failure with: `single`, in one call however many the turns."""
    *earlier, last = episode.task.turns
    turn = FOLLOW_UP.format(earlier="\n".join(earlier), last=last) if earlier else last
    return put(episode, generalist(episode), [], turn)[1]


def handout(documents: Iterable[Document]) -> str:
    """What `explain` adds to the system prompt of a call that lacked these documents."""
    return HANDOUT.format(policies="\n\n".join(map(policy, documents)))


EXPERIMENT: Experiment = Experiment(
    name="bench",
    description="Which way of arranging agents does this work best, and at what cost?",
    patterns=PATTERNS,
    tasks=tasks,
    grade=grade,
    suite=SUITE,
    repairs=Repairs(fresh_agent, handout),
    commands={"shop": shops.command},
)

if __name__ == "__main__":
    sys.modules["bench"] = sys.modules[__name__]  # so that decide races this very file's patterns
    import decide

    sys.exit(main(EXPERIMENT, others=[decide.EXPERIMENT]))
