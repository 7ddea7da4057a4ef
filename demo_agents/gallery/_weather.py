"""What the gallery's agents share."""

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.tools import tool

CALL = {"name": "get_weather", "args": {"city": "Oslo"}}


def question() -> dict:
    return {"messages": [HumanMessage("What is the weather in Oslo?")]}


@tool
def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"Sunny and 21 °C in {city}"


def answer(messages: list[BaseMessage]) -> str:
    """A reply that knows only what the model was sent."""
    return f"{messages[-1].text}." if "Sunny" in messages[-1].text else "I could not find out."
