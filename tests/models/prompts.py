"""A chat template in plain Jinja, for tests of templates that need no engine."""

import json

from jinja2 import Environment


def prompt_of(source, request):
    """What a server would make of the request."""
    environment = Environment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    messages = json.loads(json.dumps(request["messages"]))
    for call in (call for message in messages for call in message.get("tool_calls", ())):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return environment.from_string(source).render(
        messages=messages, tools=request.get("tools"), add_generation_prompt=True
    )
