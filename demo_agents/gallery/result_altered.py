"""Context editing clears the result before the model has read it."""

from langchain.agents import create_agent
from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware

from demo_agents.gallery._weather import CALL, answer, get_weather, question
from loopsight import ObservabilityMiddleware
from loopsight.testing import ScriptedChatModel


def run(exporters, fixed):
    clear = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=10, keep=1 if fixed else 0)])
    model = ScriptedChatModel([CALL, answer])
    middleware = [ObservabilityMiddleware(exporters), clear]
    create_agent(model, [get_weather], middleware=middleware).invoke(question())
