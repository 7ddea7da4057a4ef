from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from operator import add as join

import pytest
from langchain_core.messages import AIMessage

from loopsight.testing import ScriptedChatModel
from tests.support.agents import WEATHER, add, call, get_weather

RICH = AIMessage(
    " Let me\n look. ",
    tool_calls=[{**WEATHER, "id": "c1"}],
    invalid_tool_calls=[{"name": "add", "args": "a=1", "id": "c2", "error": None}],
    response_metadata={"finish_reason": "length"},
    usage_metadata={"input_tokens": 3, "output_tokens": 2, "total_tokens": 5},
)


def gist(message):
    fields = ("content", "tool_calls", "invalid_tool_calls", "response_metadata", "usage_metadata")
    return [getattr(message, field) for field in fields]


def test_it_plays_each_kind_of_reply_in_order():
    echo = lambda messages: messages[-1].text.upper()  # noqa: E731
    model = ScriptedChatModel(["Hi.", [WEATHER, call("add")], RICH, echo, OSError("down")])
    assert model.invoke("a").text == "Hi."
    assert [(c["name"], c["id"]) for c in model.invoke("a").tool_calls] == [
        ("get_weather", "call_2_1"),
        ("add", "call_2_2"),
    ]
    assert gist(model.invoke("a")) == gist(RICH)
    assert model.invoke("echo").text == "ECHO"
    with pytest.raises(OSError, match="down"):
        model.invoke("a")


def test_it_says_when_the_script_has_run_out():
    model = ScriptedChatModel(["One."])
    model.invoke("a")
    with pytest.raises(IndexError, match="this is call 2"):
        model.invoke("a")


def test_a_repeated_message_is_a_new_one_each_time():
    model, before = ScriptedChatModel([RICH], repeat=True), RICH.id
    assert len({model.invoke("a").id for _ in range(3)}) == 3
    assert RICH.id == before


async def test_streams_add_up_to_the_reply():
    model = ScriptedChatModel([RICH], repeat=True)
    for chunks in (list(model.stream("a")), [chunk async for chunk in model.astream("a")]):
        assert len(chunks) > 3
        assert gist(reduce(join, chunks)) == gist(RICH)
    assert gist(await model.ainvoke("a")) == gist(RICH)


def test_bound_tools_are_sent_and_share_the_script():
    model = ScriptedChatModel(["One.", "Two."])
    bound = model.bind_tools([get_weather, add], tool_choice="add")
    assert [tool["function"]["name"] for tool in bound.kwargs["tools"]] == ["get_weather", "add"]
    assert bound.kwargs["tool_choice"] == "add"
    assert [bound.invoke("a").text, model.invoke("a").text] == ["One.", "Two."]


def test_threads_get_each_reply_once():
    replies = [str(number) for number in range(40)]
    model = ScriptedChatModel(replies)
    with ThreadPoolExecutor(8) as pool:
        assert sorted(reply.text for reply in pool.map(model.invoke, replies)) == sorted(replies)


@pytest.mark.parametrize("replies", ["Hi.", None, [3], [{"name": "add", "arguments": {}}]])
def test_a_wrong_script_fails_at_construction(replies):
    with pytest.raises(TypeError, match=r"(?i)repl(y is|ies must be)"):
        ScriptedChatModel(replies)
