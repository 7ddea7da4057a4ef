"""Guesses at why a model that was free to call a tool did not."""

from collections.abc import Iterator

from loopsight.diagnosis.case import Case
from loopsight.diagnosis.definitions import alike, words

_FEW_WORDS = 4
_MANY_TOOLS = 20


def guesses(case: Case, name: str) -> Iterator[str]:
    turns = [turn for turn in case.run.model_calls if name in turn.tools_offered]
    if not turns:
        return
    if len(turns) < len(case.run.model_calls):
        yield f"It was offered at only {len(turns)} of {len(case.run.model_calls)} turns."
    turn = turns[-1]
    if tool := next((tool for tool in turn.tools if tool.name == name), None):
        mine = words(tool.description)
        if len(mine) < _FEW_WORDS and len(tool.description) < 30 and not tool.builtin:
            yield "Its description is thin. Say what it does and when to use it."
        for other in turn.tools:
            if other.name != name and alike(mine, words(other.description), 0.7):
                yield f"Its description is much like that of {other.name}. Say how they differ."
                break
    if len(turn.tools_offered) > _MANY_TOOLS:
        yield f"It was one of {len(turn.tools_offered)} tools. Models choose better among few."
    if case.run.tool_calls == [] and "tool" in turn.role_counts:
        yield "The history already holds tool results, which the model may have reused."


def doubt(case: Case) -> str:
    """What to add where the record does not show that the model had the tool."""
    return "" if case.sees_offers else " The record does not show whether the tool was offered."
