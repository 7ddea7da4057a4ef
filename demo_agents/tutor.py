"""A tutor with one tool, under the three-hook logger: two model calls, on 1 and 3 messages."""

import sys

from langchain.agents import create_agent
from langchain_core.tools import tool

from demo_agents.models import choose_model
from loopsight import RequestLoggerMiddleware
from loopsight.testing.scripted import Reply

CONCEPTS = {
    "递归": "递归是函数调用自身，把问题化为更小的同类问题，直到基本情况为止。",
    "闭包": "闭包是函数连同它定义时所能看到的变量。",
}
SCRIPT: list[Reply] = [
    {"name": "explain_concept", "args": {"concept": "递归"}},
    lambda messages: f"{messages[-1].text}例如 n! = n × (n-1)!，而 0! = 1。",
]


@tool
def explain_concept(concept: str) -> str:
    """Look up the definition of a programming concept, given its name in Chinese."""
    return CONCEPTS.get(concept, f"没有“{concept}”的词条。现有词条：{'、'.join(CONCEPTS)}。")


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # Not every console can show Chinese.
    agent = create_agent(
        choose_model(__doc__, SCRIPT),
        [explain_concept],
        system_prompt="You are a programming tutor. Look a concept up before you explain it.",
        middleware=[RequestLoggerMiddleware()],
    )
    result = agent.invoke({"messages": [{"role": "user", "content": "解释递归"}]})
    print(result["messages"][-1].text)


if __name__ == "__main__":
    main()
