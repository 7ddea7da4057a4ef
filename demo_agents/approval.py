"""Two turns on one thread, kept by the SQLite checkpointer, with a tool that needs approval."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from demo_agents.models import choose_model
from loopsight import CallCounterMiddleware, ObservabilityMiddleware
from loopsight.testing.scripted import Reply

ORDERS = {"A-17": "a kettle, $40, arrived damaged"}
TURNS = ["What happened to order A-17?", "Then refund it, please."]
SCRIPT: list[Reply] = [
    {"name": "find_order", "args": {"order_id": "A-17"}},
    lambda messages: f"It is {messages[-1].text}.",
    {"name": "refund_order", "args": {"order_id": "A-17"}},
    lambda messages: messages[-1].text,
]


@tool
def find_order(order_id: str) -> str:
    """Look up an order's contents and state."""
    return ORDERS.get(order_id, f"Error: there is no order {order_id}.")


@tool
def refund_order(order_id: str) -> str:
    """Pay the customer back for an order."""
    return (
        f"Refunded {order_id}." if order_id in ORDERS else f"Error: there is no order {order_id}."
    )


def main() -> None:
    model = choose_model(__doc__, SCRIPT)
    middleware: list[AgentMiddleware[Any, Any]] = [
        ObservabilityMiddleware(),
        CallCounterMiddleware(),
        HumanInTheLoopMiddleware({"refund_order": True}),
    ]
    thread: RunnableConfig = {"configurable": {"thread_id": "order-A-17"}}
    with (
        TemporaryDirectory() as folder,
        SqliteSaver.from_conn_string(str(Path(folder, "threads.db"))) as saver,
    ):
        agent = create_agent(
            model,
            [find_order, refund_order],
            middleware=middleware,
            checkpointer=saver,
            name="shop",
        )
        for turn in TURNS:
            state = agent.invoke({"messages": [{"role": "user", "content": turn}]}, thread)
            while "__interrupt__" in state:
                requests = state["__interrupt__"][0].value["action_requests"]
                print("Approving", ", ".join(request["name"] for request in requests))
                decisions = [{"type": "approve"}] * len(requests)
                state = agent.invoke(Command(resume={"decisions": decisions}), thread)
            print(state["messages"][-1].text)
    print({key: count for key, count in state.items() if key.endswith("_count")})


if __name__ == "__main__":
    main()
