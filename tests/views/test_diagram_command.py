"""`loopsight diagram`."""

import io
import json
import sys

import pytest
from click.testing import CliRunner

from loopsight import ObservabilityMiddleware, diagram, load
from loopsight.cli import main
from loopsight.exporters import StoreExporter
from tests.support.agents import WEATHER, agent_with


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = StoreExporter()
    agent_with([WEATHER, "Sunny."], store).invoke({"messages": ["Weather in Tromsø?"]})
    assert ObservabilityMiddleware([store]).flush()
    return load()


def draw(*arguments, **options):
    return CliRunner(**options).invoke(main, ["diagram", *arguments])


def test_it_prints_the_latest_run_as_a_mermaid_sequence(run):
    result = draw()
    assert (result.exit_code, result.stdout) == (0, diagram(run).mermaid())


def test_a_pipe_gets_utf_8_whatever_the_console(run):
    result = draw(run.id[:6], "--kind", "graph", "--format", "svg", "-o", "-", charset="ascii")
    assert result.stdout_bytes == diagram(run, "graph").svg().encode("utf-8")


def test_a_pipe_gets_a_png(run):
    assert draw("--format", "png").stdout_bytes == diagram(run).png()


def test_the_suffix_gives_the_format_and_excalidraw_the_kind(run, tmp_path):
    result = draw("-o", "loop.excalidraw")
    assert (result.exit_code, result.stdout, result.stderr) == (0, "", "Wrote loop.excalidraw\n")
    assert (tmp_path / "loop.excalidraw").read_text("utf-8") == diagram(run, "graph").excalidraw()


def test_a_format_makes_any_name_do(run, tmp_path):
    draw("--format", "mermaid", "-o", "loop.txt")
    assert (tmp_path / "loop.txt").read_text("utf-8") == diagram(run).mermaid()


def test_it_draws_a_file_and_warns_of_missing_fonts(tmp_path):
    chat = [{"role": "user", "content": "\U00016fe1"}, {"role": "assistant", "content": "Hi."}]
    (tmp_path / "chat.json").write_text(json.dumps(chat), encoding="utf-8")
    result = draw(str(tmp_path / "chat.json"), "-o", str(tmp_path / "chat.png"))
    assert result.exit_code == 0
    assert "Warning: No installed font has" in result.stderr
    assert (tmp_path / "chat.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o loop.pdf", "Cannot tell the format of 'loop.pdf'"),
        ("-o loop.svg --format png", "--format is png, but 'loop.svg' names svg"),
        ("--kind sequence --format excalidraw", "Use --kind graph"),
        ("-o missing/loop.svg", "No such file or directory"),
    ],
)
def test_bad_usage_exits_2_and_names_the_cause(run, arguments, message):
    result = draw(*arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_png_names_its_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "resvg_py", None)
    result = draw("-o", "loop.png")
    assert result.exit_code == 2
    assert "pip install resvg-py" in result.stderr


def test_a_png_never_goes_to_a_terminal(run, monkeypatch, capsys):
    class Terminal(io.BytesIO):
        def isatty(self):
            return True

    terminal = io.TextIOWrapper(Terminal(), encoding="utf-8", write_through=True)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="2"):
        patch.setattr(sys, "stdout", terminal)
        main(["diagram", "--format", "png"])
    assert terminal.buffer.getvalue() == b""
    assert "Add -o FILE.png" in capsys.readouterr().err
