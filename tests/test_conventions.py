from pathlib import Path

from loopsight import conventions

REFERENCE = Path(__file__).parents[1] / "docs" / "telemetry.md"


def test_the_reference_lists_every_name():
    names = [*conventions.USAGE, *conventions.SETTINGS.values()]
    names += [metric.name for metric in (*conventions.METRICS, *conventions.LEGACY_METRICS)]
    names += [
        v for k, v in vars(conventions).items() if k.isupper() and type(v) is str and "." in v
    ]
    reference = REFERENCE.read_text(encoding="utf-8")
    assert len(names) > 100
    assert [name for name in names if f"`{name}`" not in reference] == []
