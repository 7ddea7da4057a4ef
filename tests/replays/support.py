"""A loopback model whose choices the tests decide, and runs recorded on it."""

import json

from langchain.agents.middleware import wrap_model_call
from langchain_openai import ChatOpenAI

from tests.support.agents import record

HISTORY = {
    "messages": [
        {"role": "user", "content": "Hello."},
        {"role": "assistant", "content": "Hello to you."},
        {"role": "user", "content": "What is the weather in Oslo?"},
    ]
}
FAILURE = {"status": 500, "response": {"error": {"message": "overloaded"}}}


def answer(text="No idea.", finish="stop", **message):
    choice = {"index": 0, "finish_reason": finish}
    return {
        "id": "reply",
        "model": "small",
        "choices": [{**choice, "message": {"role": "assistant", "content": text, **message}}],
        "usage": {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100},
    }


def calling(name, arguments=None):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {"city": "Oslo"})
    call = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": text}}
    return answer(None, "tool_calls", tool_calls=[call])


def calls_without_system_prompt(request):
    return answer() if request["messages"][0]["role"] == "system" else calling("get_weather")


def choosing(choice):
    return [wrap_model_call(lambda request, send: send(request.override(tool_choice=choice)))]


def chat(server, model="small", **settings):
    url = f"{server.url}/v1"
    return ChatOpenAI(model=model, base_url=url, api_key="none", max_retries=0, **settings)


def recorded(server, question=HISTORY, settings=None, **options):
    """Record an agent on the server. Its requests move to `server.originals`."""
    options.setdefault("system_prompt", "Answer from memory.")
    run = record(chat(server, **settings or {}), question, **options)
    server.originals = server.requests[:]
    server.requests.clear()
    return run
