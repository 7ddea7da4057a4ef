"""Copies of records with everything that was said taken out."""

from dataclasses import replace

from loopsight.records.calls import Failure, ModelCall, ToolCall
from loopsight.records.finding import Finding
from loopsight.records.message import Message, ToolRequest
from loopsight.records.run import Run


def bare_run(run: Run) -> Run:
    return replace(
        run,
        has_content=False,
        error=_bare_failure(run.error),
        model_calls=[bare_model_call(call) for call in run.model_calls],
        side_calls=[bare_model_call(call) for call in run.side_calls],
        tool_calls=[bare_tool_call(call) for call in run.tool_calls],
        findings=[bare_finding(finding) for finding in run.findings],
        tools=tuple(replace(tool, description="", parameters={}) for tool in run.tools),
    )


def bare_model_call(call: ModelCall) -> ModelCall:
    reply = call.reply and Message(
        call.reply.role,
        calls=_bare_requests(call.reply.calls),
        invalid_calls=_bare_requests(call.reply.invalid_calls),
    )
    return replace(
        call,
        earlier_attempts=tuple(map(bare_model_call, call.earlier_attempts)),
        system_prompt=None,
        messages=(),
        tools=(),
        reply=reply,
        error=_bare_failure(call.error),
    )


def bare_tool_call(call: ToolCall) -> ToolCall:
    return replace(
        call,
        arguments={},
        edited_arguments=None,
        result=None,
        seen_as=None,
        error=_bare_failure(call.error),
    )


def bare_finding(finding: Finding) -> Finding:
    return replace(finding, evidence="")


def _bare_failure(failure: Failure | None) -> Failure | None:
    return failure and Failure(failure.type)


def _bare_requests(requests: tuple[ToolRequest, ...]) -> tuple[ToolRequest, ...]:
    return tuple(ToolRequest(request.name, request.id, {}) for request in requests)
