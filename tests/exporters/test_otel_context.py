"""What is the parent of what, sync and async."""

import asyncio
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from blockbuster import blockbuster_ctx
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ToolRetryMiddleware
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import StructuredTool
from langgraph.graph import START, MessagesState, StateGraph
from opentelemetry import trace

from loopsight import observe
from loopsight.exporters import Exporter
from loopsight.testing import ScriptedChatModel
from tests.support.agents import QUESTION, WEATHER, agent_with, call, hand_built
from tests.support.otel import Telemetry, spent

CHAT = "chat scripted"


@pytest.fixture
def otel(caplog):
    yield Telemetry()
    assert [r.getMessage() for r in caplog.get_records("call") if "telemetry" in r.name] == []


@pytest.fixture(params=["sync", "async"])
def run(request):
    if request.param == "sync":
        return lambda agent: agent.invoke(QUESTION)
    return lambda agent: asyncio.run(agent.ainvoke(QUESTION))


def work(sync, asynchronous=None):
    """A tool named `work`."""

    async def twin() -> str:
        return await asynchronous() if asynchronous else sync()

    return StructuredTool.from_function(sync, twin, name="work", description="Do the work.")


def marking(otel, name, value):
    def mark(*_):
        otel.tracer.start_span(name).end()
        return value

    return mark


@pytest.mark.parametrize("kind", ["agent", "workflow"])
def test_ours_nest_under_the_callers_and_the_users_under_ours(otel, run, kind):
    replies = [marking(otel, "http", call("work")), marking(otel, "http", "Done.")]
    query = marking(otel, "query", "ok")
    tools = [work(lambda: query())]
    if kind == "agent":
        agent = agent_with(replies, otel.exporter, tools=tools)
    else:
        agent = observe(hand_built(replies, tools), [otel.exporter])
    with otel.tracer.start_as_current_span("request") as request:
        run(agent)
        assert trace.get_current_span() is request
    steps = [(CHAT, ["http"]), ("execute_tool work", ["query"]), (CHAT, ["http"])]
    assert otel.tree() == [("request", [(f"invoke_{kind}", steps)])]


async def test_a_sync_tool_of_an_async_agent_nests(otel):
    query = marking(otel, "query", "ok")
    tool = StructuredTool.from_function(lambda: query(), name="work", description="Work.")
    await agent_with([call("work"), "Done."], otel.exporter, tools=[tool]).ainvoke(QUESTION)
    assert otel.tree() == [("invoke_agent", [CHAT, ("execute_tool work", ["query"]), CHAT])]


def test_a_tool_can_describe_its_own_span(otel, run):
    def describe():
        span = trace.get_current_span()
        span.set_attribute("rows", 3)
        span.add_event("queried")
        return span.name

    result = run(agent_with([call("work"), "Done."], otel.exporter, tools=[work(describe)]))
    [span] = otel.named("execute_tool")
    assert (span.attributes["rows"], span.events[0].name) == (3, "queried")
    assert result["messages"][2].content == "execute_tool work"


def test_nothing_leaks_into_the_rest_of_a_node(otel, run):
    model, after = ScriptedChatModel(["Hi."], repeat=True), marking(otel, "after", {})

    def node(state):
        for _ in range(3):
            model.invoke("Hi")
        return after()

    async def twin(state):
        for _ in range(3):
            await model.ainvoke("Hi")
        return after()

    graph = StateGraph(MessagesState).add_node("node", RunnableLambda(node, twin))
    with otel.tracer.start_as_current_span("request"):
        run(observe(graph.add_edge(START, "node").compile(), [otel.exporter]))
    assert otel.tree() == [("request", [("invoke_workflow", [CHAT] * 3), "after"])]


def test_stand_ins_do_not_pile_up_in_a_long_node(otel):
    model = ScriptedChatModel(["Hi."], repeat=True)

    def node(state):
        model.invoke("Hi")
        first = weakref.ref(trace.get_current_span())
        model.invoke("Hi")
        gc.collect()
        return {"messages": [("ai", str(first()))]}

    graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile()
    assert observe(graph, [otel.exporter]).invoke(QUESTION)["messages"][-1].content == "None"


def test_nothing_leaks_into_middleware(otel, run):
    after = marking(otel, "after", None)

    class After(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return (handler(request), after())[0]

        async def awrap_model_call(self, request, handler):
            return (await handler(request), after())[0]

    run(agent_with(["Hi."], otel.exporter, middleware=[After()]))
    assert otel.tree() == [("invoke_agent", [CHAT]), "after"]


def test_each_try_of_a_retried_tool_nests(otel, run):
    tries = iter([ConnectionError("down"), None])

    def flaky():
        otel.tracer.start_span("try").end()
        if error := next(tries):
            raise error
        return "ok"

    retry = ToolRetryMiddleware(initial_delay=0, jitter=False)
    run(agent_with([call("work"), "Done."], otel.exporter, tools=[work(flaky)], middleware=[retry]))
    assert otel.tree() == [("invoke_agent", [CHAT, ("execute_tool work", ["try", "try"]), CHAT])]


@pytest.mark.parametrize("own_span", [False, True])
@pytest.mark.parametrize("inner", ["agent", "model"])
def test_what_a_tool_starts_nests_under_it(otel, run, inner, own_span):
    model = ScriptedChatModel(["Found."])
    helper = create_agent(model, name="helper") if inner == "agent" else model
    question = QUESTION if inner == "agent" else "Hi"
    tracer = otel.tracer

    def scope():
        return (
            tracer.start_as_current_span("mine")
            if own_span
            else trace.use_span(trace.get_current_span())
        )

    def delegate():
        with scope():
            return str(bool(helper.invoke(question)))

    async def twin():
        with scope():
            return str(bool(await helper.ainvoke(question)))

    run(agent_with([call("work"), "Done."], otel.exporter, tools=[work(delegate, twin)]))
    within = [("invoke_agent helper", [CHAT]) if inner == "agent" else CHAT]
    within = [("mine", within)] if own_span else within
    assert otel.tree() == [("invoke_agent", [CHAT, ("execute_tool work", within), CHAT])]


def test_an_agent_that_is_a_node_nests_under_its_graph(otel, run):
    graph = StateGraph(MessagesState)
    graph.add_node("helper", create_agent(ScriptedChatModel(["Hi."]), name="helper"))
    run(observe(graph.add_edge(START, "helper").compile(name="team"), [otel.exporter]))
    assert otel.tree() == [("invoke_workflow team", [("invoke_agent helper", [CHAT])])]


def looping(messages):
    return spent("Done.", 2, 1) if messages[-1].type == "tool" else spent("", 2, 1, WEATHER)


WHOLE = ("request", [("invoke_agent", [CHAT, "execute_tool get_weather", CHAT])])


async def test_concurrent_tasks_never_mix_or_block_the_loop(otel):
    agent = agent_with(ScriptedChatModel([looping], repeat=True), otel.exporter)

    async def serve():
        with otel.tracer.start_as_current_span("request"):
            await agent.ainvoke(QUESTION)

    await serve()  # LangChain's own first call reads files.
    with blockbuster_ctx("loopsight"):
        await asyncio.gather(*(serve() for _ in range(49)))
    assert otel.tree() == [WHOLE] * 50


def test_concurrent_threads_never_mix_or_miscount(otel):
    agent = agent_with(ScriptedChatModel([looping], repeat=True), otel.exporter)

    def serve(_):
        with otel.tracer.start_as_current_span("request"):
            agent.invoke(QUESTION)

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(serve, range(64)))
    assert otel.tree() == [WHOLE] * 64
    assert otel.counts("gen_ai.client.inference.usage.input_tokens") == {(): 256}


def test_nothing_is_kept_after_a_run(otel, run):
    class Probe(Exporter):
        def on_run_end(self, run):
            self.id = run.id

    probe = Probe()
    run(agent_with([WEATHER, "Hi."], otel.exporter, probe))
    gc.collect()
    assert not [o for o in gc.get_objects() if type(o).__name__ == "Run" and o.id == probe.id]
