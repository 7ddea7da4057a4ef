"""Draw the graph diagram."""

from itertools import pairwise

from loopsight.views.diagrams.canvas import LINE, MARGIN, PALETTE, PAPER, Canvas, measure, point
from loopsight.views.diagrams.flow import Flow, Node, Shape
from loopsight.views.diagrams.labels import Tone
from loopsight.views.diagrams.layout import Track, arrange
from loopsight.views.diagrams.placing import Cell

_TOP = 48


def draw(flow: Flow) -> Canvas:
    layout = arrange(flow)
    bottom = _TOP + layout.height + MARGIN
    canvas = Canvas(flow.title, max(layout.width, measure(flow.notes)) + 2 * MARGIN)
    canvas.height = bottom + (len(flow.notes) * LINE + 12 if flow.notes else 0)
    canvas.lines(MARGIN, bottom, flow.notes, anchor="start")
    canvas.parts.append(
        f'<g transform="translate({point(((canvas.width - layout.width) // 2, _TOP))})">'
    )
    for track in sorted(layout.tracks, key=lambda track: track.link.times > 0):
        _edge(canvas, track)
    for link, _, label in layout.tracks:
        top = label.y - label.height / 2
        canvas.box(label.x - label.width / 2, top, label.width, label.height, PAPER)
        canvas.lines(label.x, top + 2, link.lines)
    for node in flow.nodes:
        _node(canvas, node, layout.cells[node.name])
    canvas.parts.append("</g>")
    return canvas


def _edge(canvas: Canvas, track: Track) -> None:
    link, points = track.link, list(track.points)
    tip = points[-1]
    if link.source == link.target:
        heading = -1.0, 0.0
        path = f"M{point(points[0])}C{point(points[1])} {point(points[2])} "
        path += point((tip[0] + 8, tip[1]))
    else:
        way = 1.0 if tip[1] > points[0][1] else -1.0
        heading = 0.0, way
        # The last bend is over before the arrowhead begins.
        points[-2:] = [(tip[0], way * min(way * points[-2][1], way * tip[1] - 8)), tip]
        points[-1] = tip[0], tip[1] - 6 * way
        path = f"M{point(points[0])}"
        for (x0, y0), (x1, y1) in pairwise(points):
            middle = (y0 + y1) / 2
            bend = "L" if x0 == x1 else f"C{point((x0, middle))} {point((x1, middle))} "
            path += bend + point((x1, y1))
    colour = PALETTE[Tone.PLAIN if link.times else Tone.QUIET].stroke
    canvas.arrow(path, tip, heading, colour, dashed=not link.times)


def _node(canvas: Canvas, node: Node, cell: Cell) -> None:
    fill = PALETTE[node.tone].fill if node.visited else PAPER
    outline: dict[str, str | float | None] = {
        "stroke": PALETTE[node.alert or node.tone].stroke,
        "stroke_width": 2 if node.alert else 1.3,
        "stroke_dasharray": None if node.visited else "5 4",
    }
    across, down = cell.width / 2, cell.height / 2
    if node.shape is Shape.ELLIPSE:
        canvas.add("ellipse", cx=cell.x, cy=cell.y, rx=across, ry=down, fill=fill, **outline)
    else:
        canvas.box(cell.x - across, cell.y - down, cell.width, cell.height, fill, rx=6, **outline)
    canvas.lines(cell.x, cell.y - len(node.lines) * LINE / 2, node.lines, bold=len(node.heading))
