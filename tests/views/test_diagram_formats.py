"""SVG, PNG, Excalidraw, files and notebooks."""

import json
import re
import struct
import sys
from dataclasses import replace
from functools import partial
from xml.etree import ElementTree

import pytest
import resvg_py
from hypothesis import given
from hypothesis import strategies as st
from IPython.core.formatters import DisplayFormatter

from loopsight import Run, diagram
from loopsight.records import Graph
from loopsight.views.diagrams.labels import columns, wrap
from tests.views import diagram_runs as runs

KINDS = ["sequence", "graph"]
SHAPES = {"svg", "g", "rect", "ellipse", "path", "polygon", "text", "tspan"}


@pytest.fixture(scope="module")
def plain():
    return runs.plain()


def texts(svg):
    """The lines of a well-formed SVG that has only shapes, text and presentation attributes."""
    elements = list(ElementTree.fromstring(svg.encode("utf-8")).iter())
    assert {element.tag.partition("}")[2] for element in elements} <= SHAPES
    for element in elements:
        assert not [name for name in element.attrib if re.match("on|style|id|.*href", name)]
    return ["".join(each.itertext()) for each in elements if each.tag.endswith("}text")]


@pytest.mark.parametrize("make", runs.ALL)
def test_every_kind_of_run_is_plain_svg(make):
    run = make()
    assert {"User", "Agent", "Model", "Tools"} <= set(texts(diagram(run).svg()))
    assert {"START", "END"} <= set(texts(diagram(run, "graph").svg()))


@pytest.mark.parametrize("words", runs.AWKWARD)
def test_markup_stays_text(words):
    run = runs.saying(words)
    assert {f"tool_calls: {words}", f"final: {words}"} <= set(texts(diagram(run).svg()))
    graph = diagram(run, "graph")
    assert words in texts(graph.svg())
    assert f"tools\n{words}" in [e.get("text") for e in json.loads(graph.excalidraw())["elements"]]


def test_characters_that_xml_forbids_are_spelled_out(plain):
    run = replace(plain, agent="a\x00\x1b\ud800\uffff\u202e")
    for kind in KINDS:
        assert texts(diagram(run, kind).svg())[0].startswith(r"a\x00\x1b\ud800\uffff\u202e · run")


@given(st.text(st.characters(exclude_categories=())))
def test_any_text_gives_files_that_can_be_read(plain, words):
    tool_call = replace(plain.tool_calls[0], name=words, arguments={words: words}, result=words)
    run = replace(plain, id=words, agent=words, tool_calls=[tool_call], graph=Graph((words,), ()))
    for kind in KINDS:
        picture = diagram(run, kind)
        assert texts(picture.svg())
        assert not re.search("[\x00-\x09\x0b-\x1f]|<(?!br/>)", picture.mermaid())
    assert json.loads(picture.excalidraw().encode("utf-8"))["elements"]


@given(st.text("ab 天🌤(.", max_size=120), st.integers(1, 4))
def test_wrapped_text_fits_and_says_where_it_is_cut(words, most):
    lines = [line.text for line in wrap(words, 20, most)]
    assert len(lines) <= most
    assert all(columns(line) <= 20 for line in lines)
    whole, shown = words.replace(" ", ""), "".join(lines).replace(" ", "")
    assert shown == whole or (shown.endswith("…") and whole.startswith(shown[:-1]))


def test_long_values_do_not_widen_the_picture():
    assert int(ElementTree.fromstring(diagram(runs.chinese()).svg()).get("width")) < 900


def test_a_run_with_nothing_in_it_is_drawn():
    assert texts(diagram(Run(id="1"), "graph").svg())[:2] == ["run 1 · unfinished", "unfinished"]
    assert "input" in texts(diagram(Run(id="1")).svg())


def test_a_run_always_gives_the_same_picture():
    run = runs.branches()
    assert diagram(run, "graph").svg() == diagram(run, "graph").svg()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
def test_a_png_is_the_svg_at_twice_the_size(plain, kind):
    picture = diagram(plain, kind)
    png, svg = picture.png(), ElementTree.fromstring(picture.svg())
    assert png.startswith(b"\x89PNG")
    assert struct.unpack(">II", png[16:24]) == tuple(
        2 * int(svg.get(k)) for k in ("width", "height")
    )


def test_a_png_warns_of_a_script_that_no_font_has(plain):
    with pytest.warns(UserWarning, match="No installed font has '\U00016fe1'"):
        diagram(replace(plain, agent="\U00016fe1"), "graph").png()


def test_a_png_warns_on_a_system_without_fonts(plain, monkeypatch):
    bare = partial(resvg_py.svg_to_bytes, skip_system_fonts=True)
    monkeypatch.setattr(resvg_py, "svg_to_bytes", bare)
    with pytest.warns(UserWarning, match="No installed font has 'A'"):
        diagram(plain).png()


def test_a_png_names_its_extra_and_leaves_no_file(plain, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "resvg_py", None)
    with pytest.raises(ImportError, match="pip install resvg-py"):
        diagram(plain).save(tmp_path / "run.png")
    assert not (tmp_path / "run.png").exists()


def test_excalidraw_arrows_and_labels_are_bound_both_ways():
    scene = json.loads(diagram(runs.branches(), "graph").excalidraw())
    assert (scene["type"], scene["version"]) == ("excalidraw", 2)
    elements = {element["id"]: element for element in scene["elements"]}
    assert len(elements) == len(scene["elements"])
    held = {(key, bound["id"]) for key, e in elements.items() for bound in e["boundElements"]}
    labels = {e["containerId"]: e for e in elements.values() if e.get("containerId")}
    arrows = [element for element in elements.values() if element["type"] == "arrow"]
    ends = {
        a["id"]: [a[end]["elementId"] for end in ("startBinding", "endBinding")] for a in arrows
    }
    assert held == {(key, label["id"]) for key, label in labels.items()} | {
        (shape, key) for key, shapes in ends.items() for shape in shapes
    }
    names = {key: label["text"].partition("\n")[0] for key, label in labels.items()}
    edges = {(names[start], names[end]): names[key] for key, (start, end) in ends.items()}
    assert len(edges) == 13
    assert (edges["draft", "review"], edges["review", "draft"]) == ("×2", "×1")
    assert {names[key] for key, e in elements.items() if e["type"] == "ellipse"} == {"START", "END"}
    for arrow in arrows:  # Excalidraw moves a label to its arrow's middle point.
        (x, y), label = arrow["points"][len(arrow["points"]) // 2], labels[arrow["id"]]
        centre = label["x"] + label["width"] / 2, label["y"] + label["height"] / 2
        assert (arrow["x"] + x, arrow["y"] + y) == pytest.approx(centre, abs=0.5)


def test_save_goes_by_the_suffix(tmp_path):
    picture = diagram(runs.chinese(), "graph")
    expected = {
        "a.mmd": picture.mermaid(),
        "a.md": f"```mermaid\n{picture.mermaid()}```\n",
        "a.SVG": picture.svg(),
        "a.excalidraw": picture.excalidraw(),
    }
    saved = {name: picture.save(str(tmp_path / name)).read_text("utf-8") for name in expected}
    assert saved == expected


def test_wrong_arguments_name_the_right_ones(plain, tmp_path):
    with pytest.raises(TypeError, match="takes a Run, not list"):
        diagram([plain])
    with pytest.raises(ValueError, match="'sequence' or 'graph', not 'flow'"):
        diagram(plain, "flow")
    with pytest.raises(ValueError, match="Only the graph"):
        diagram(plain).excalidraw()
    with pytest.raises(ValueError, match=r"'a\.pdf'.*\.svg"):
        diagram(plain).save(tmp_path / "a.pdf")


@pytest.mark.parametrize("kind", KINDS)
def test_a_notebook_shows_the_svg(plain, kind):
    picture = diagram(plain, kind)
    assert DisplayFormatter().format(picture)[0] == {
        "text/plain": f"Diagram(run={plain.id!r}, kind={kind!r})",
        "image/svg+xml": picture.svg(),
    }
