"""Trimming by count parts a result from its call."""

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call

from demo_agents.gallery._weather import CALL, answer, get_weather, question
from loopsight import ObservabilityMiddleware
from loopsight.testing import ScriptedChatModel


def run(exporters, fixed):
    @wrap_model_call
    def trim(request, handler):
        start = len(request.messages) - 1
        while fixed and request.messages[start].type != "human":
            start -= 1
        return handler(request.override(messages=request.messages[start:]))

    model = ScriptedChatModel([CALL, answer])
    middleware = [ObservabilityMiddleware(exporters), trim]
    create_agent(model, [get_weather], middleware=middleware).invoke(question())
