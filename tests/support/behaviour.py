"""Everything that can be seen of an agent from outside, in a form that compares."""

import asyncio
import re
from importlib.metadata import version

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver

from tests.support.agents import QUESTION

MODES = ["values", "updates", "messages", "custom", "tasks"]
SYNC_STREAM = {"stream_mode": MODES, "subgraphs": True}
if version("langgraph").startswith("1.1."):  # There those deadlock with one worker thread.
    SYNC_STREAM = {"stream_mode": ["values", "updates", "tasks"]}
_RANDOM = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}|0x[0-9a-f]+|\d{4}-\d\d-\d\dT[\d:.+]+"
)


class Witness(BaseCallbackHandler):
    """The caller's own callbacks."""

    run_inline = True

    def __init__(self):
        self.events = []

    def on_chain_start(self, serialized, inputs, *, name=None, tags=None, **kwargs):
        self.events.append(("chain", name, tags))

    def on_chat_model_start(self, serialized, messages, *, invocation_params, **kwargs):
        self.events.append(("request", repr(messages), repr(invocation_params)))

    def on_tool_start(self, serialized, input_str, **kwargs):
        self.events.append(("tool", serialized["name"], input_str))


def behaviour(build, *, is_async=False, inputs=(QUESTION,), **config):
    """Stream `build(checkpointer)` on each of `inputs`, and describe all that happened."""
    agent, witness, stream = build(InMemorySaver()), Witness(), []
    config = {
        "configurable": {"thread_id": "t"},
        "callbacks": [witness],
        "max_concurrency": 1,  # Parallel tools would stream in any order.
        **config,
    }

    async def astream(given):
        async for part in agent.astream(given, config, stream_mode=MODES, subgraphs=True):
            stream.append(repr(part))

    for given in inputs:
        try:
            if is_async:
                asyncio.run(astream(given))
            else:
                for part in agent.stream(given, config, **SYNC_STREAM):
                    stream.append(repr(part))
        except Exception as error:
            stream.append(f"raised {error!r}")
    checkpoints = [
        (state.values, state.next, state.metadata) for state in agent.get_state_history(config)
    ]
    drawn = agent.get_graph()
    entry = next((edge.target for edge in drawn.edges if edge.source == "tools"), None)
    seen = {
        "nodes": list(drawn.nodes),
        # LangChain draws this edge for any wrap hook; test_langchain_facts.py pins that.
        "edges": [edge for edge in drawn.edges if (edge.source, edge.target) != ("model", entry)],
        "channels": sorted(agent.channels),
        "stream": stream,
        "checkpoints": checkpoints,
        "callbacks": witness.events,
    }
    return {part: [_RANDOM.sub("?", repr(item)) for item in items] for part, items in seen.items()}
