"""Small real agents for tests."""

from langchain.agents import create_agent
from langchain_core.messages import SystemMessage
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from loopsight import ObservabilityMiddleware
from loopsight.exporters import MemoryExporter
from loopsight.testing import ScriptedChatModel

QUESTION = {"messages": [{"role": "user", "content": "What is the weather in Oslo?"}]}


@tool
def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"Sunny in {city}"


@tool
def add(a: int, b: int) -> int:
    """Add two whole numbers."""
    return a + b


@tool
def explode(reason: str) -> str:
    """Raise an exception."""
    raise RuntimeError(reason)


def call(name, /, **args):
    """A scripted reply that requests one tool."""
    return {"name": name, "args": args}


WEATHER = call("get_weather", city="Oslo")


def agent_with(replies, *exporters, tools=(get_weather, add), middleware=(), **options):
    """A `create_agent` on scripted replies, or on a model, with Loopsight listed first."""
    model = ScriptedChatModel(replies) if isinstance(replies, list) else replies
    listed = [ObservabilityMiddleware(exporters), *middleware]
    return create_agent(model, list(tools), middleware=listed, **options)


def record(replies, question=QUESTION, **options):
    """Run an agent to its end and return its run."""
    memory = MemoryExporter()
    agent_with(replies, memory, **options).invoke(question)
    return memory.runs[-1]


def hand_built(replies, tools=(get_weather, add), *, after_tools="assistant", **options):
    """The usual assistant and `ToolNode` graph, compiled and not yet observed."""
    model = ScriptedChatModel(replies).bind_tools(list(tools))

    def assistant(state):
        return {"messages": [model.invoke([SystemMessage("Be brief."), *state["messages"]])]}

    graph = StateGraph(MessagesState)
    graph.add_node(assistant).add_node("tools", ToolNode(list(tools)))
    graph.add_edge(START, "assistant").add_conditional_edges("assistant", tools_condition)
    graph.add_edge("tools", after_tools or END)
    return graph.compile(**options)
