"""Arbitrary records. Every field is drawn from its type, so a new field is covered at once."""

import dataclasses
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from hypothesis import strategies as st

from loopsight.records import Message, ModelCall, Run
from loopsight.records.history import History

texts = st.sampled_from(["", "a", 'q"\\\n\0\u2028', "杭州🙂", "x\ud800"]) | st.text(max_size=6)
_floats = st.floats(-1e12, 1e12)
_plain = {
    str: texts,
    bool: st.booleans(),
    int: st.integers(0, 5),
    float: _floats,
    Any: st.recursive(
        st.none() | st.booleans() | st.integers() | _floats | texts,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
        max_leaves=3,
    ),
}


def of(hint, **given):
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in _plain:
        return _plain[hint]
    if origin is UnionType:
        return st.one_of(*map(of, arguments))
    if origin is dict:
        return st.dictionaries(*map(of, arguments), max_size=2)
    if origin in (list, tuple):
        return st.lists(of(arguments[0]), max_size=2).map(origin)
    if dataclasses.is_dataclass(hint):
        names = [field.name for field in dataclasses.fields(hint)]
    elif not (names := getattr(hint, "_fields", None)):
        return st.from_type(hint)
    hints = get_type_hints(hint)
    return st.builds(hint, **{n: given[n] if n in given else of(hints[n]) for n in names})


@st.composite
def runs(draw):
    pool = draw(st.lists(of(Message), min_size=1, max_size=3))
    lists = st.lists(st.sampled_from(pool), max_size=40)
    source = draw(lists)
    sent = lists | st.integers(0, len(source)).map(lambda length: History(source, length))
    attempts = st.lists(of(ModelCall, messages=sent, earlier_attempts=st.just(())), max_size=1)
    calls = st.lists(of(ModelCall, messages=sent, earlier_attempts=attempts.map(tuple)), max_size=2)
    return draw(of(Run, id=st.uuids().map(str), model_calls=calls, side_calls=calls))
