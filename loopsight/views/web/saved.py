"""One run as a single HTML file that needs no server."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

from markupsafe import Markup

from loopsight.views.diagrams import diagram
from loopsight.views.diagrams.api import Kind
from loopsight.views.web.grid import grid
from loopsight.views.web.rendering import render
from loopsight.views.web.story import Story

DIAGRAMS: tuple[Kind, ...] = ("sequence", "graph")


def saved_page(story: Story) -> str:
    run = story.run
    style, script = _asset("viewer.css"), _asset("viewer.js")
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    pictures = {kind: b64encode(diagram(run, kind).svg().encode()).decode() for kind in DIAGRAMS}
    return render(
        "run.html",
        saved={"policy": policy, "style": Markup(style), "script": Markup(script)},
        run=run,
        story=story,
        grid=grid(run),
        thread=(),
        diagrams={kind: f"data:image/svg+xml;base64,{data}" for kind, data in pictures.items()},
    )


def _asset(name: str) -> str:
    return (files("loopsight.views.web") / "static" / name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
