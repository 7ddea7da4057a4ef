"""A forced tool_choice is never released, so the model cannot answer."""

from contextlib import suppress

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langgraph.errors import GraphRecursionError

from demo_agents.gallery._weather import CALL, answer, get_weather, question
from loopsight import ObservabilityMiddleware
from loopsight.testing import ScriptedChatModel


def run(exporters, fixed):
    choices = []

    @wrap_model_call
    def force(request, handler):
        choices.append("auto" if fixed and request.messages[-1].type == "tool" else "required")
        return handler(request.override(tool_choice=choices[-1]))

    def reply(messages):
        return CALL if choices[-1] == "required" else answer(messages)

    model = ScriptedChatModel([reply], repeat=True)
    middleware = [ObservabilityMiddleware(exporters), force]
    agent = create_agent(model, [get_weather], middleware=middleware)
    with suppress(GraphRecursionError):
        agent.invoke(question(), {"recursion_limit": 8})
