"""A hand-built graph under observe(): the loop, a router, and a loop that hits its step limit."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langchain_core.tools import tool
from langgraph.errors import GraphRecursionError
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from demo_agents.models import choose_model
from loopsight import observe
from loopsight.testing.scripted import Fixed

TASK = "Add 3 and 4. Multiply the output by 2. Divide the output by 5"
SYSTEM = SystemMessage("You do arithmetic with the tools, one step at a time.")


@tool
def add(a: int, b: int) -> int:
    """Add a and b."""
    return a + b


@tool
def multiply(a: int, b: int) -> int:
    """Multiply a by b."""
    return a * b


@tool
def divide(a: int, b: int) -> float:
    """Divide a by b."""
    return a / b


def next_step(messages: list[BaseMessage]) -> Fixed:
    """The scripted model: it passes each result on to the next tool."""
    results = [message.text for message in messages if message.type == "tool"]
    if len(results) == 3:
        return f"The result is {results[-1]}."
    name, b = [("add", 4), ("multiply", 2), ("divide", 5)][len(results)]
    return {"name": name, "args": {"a": int(results[-1]) if results else 3, "b": b}}


def build(model: BaseChatModel, name: str, after_tools: str) -> CompiledStateGraph[Any]:
    tools = [add, multiply, divide]
    with_tools = model.bind_tools(tools)

    def assistant(state: MessagesState) -> dict[str, list[BaseMessage]]:
        return {"messages": [with_tools.invoke([SYSTEM, *state["messages"]])]}

    graph = StateGraph(MessagesState)
    graph.add_node("assistant", assistant)
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "assistant")
    graph.add_conditional_edges("assistant", tools_condition)
    graph.add_edge("tools", after_tools)
    return observe(graph.compile(name=name))


def main() -> None:
    model = choose_model(__doc__, [next_step] * 7)
    loop, router = build(model, "calculator", "assistant"), build(model, "router", END)

    for title, graph in [("The loop", loop), ("The router, with no edge back", router)]:
        messages = graph.invoke({"messages": [HumanMessage(TASK)]})["messages"]
        results = ", ".join(message.text for message in messages if message.type == "tool")
        print(f"{title}: results {results}; last message {messages[-1].text!r}\n")

    try:
        loop.invoke({"messages": [HumanMessage(TASK)]}, {"recursion_limit": 4})
    except GraphRecursionError:
        print("The loop with recursion_limit=4: stopped before the answer")


if __name__ == "__main__":
    main()
