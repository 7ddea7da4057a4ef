"""`python -m demo_agents.gallery [CAUSE] [--fixed]`."""

import click

from demo_agents.gallery import exhibits
from loopsight.cli import main as loopsight
from loopsight.exporters import ConsoleExporter, MemoryExporter, StoreExporter

EXHIBITS = exhibits()


@click.command()
@click.argument("cause", required=False, type=click.Choice(list(EXHIBITS)), metavar="[CAUSE]")
@click.option("--fixed", is_flag=True, help="Run the repaired twin.")
def main(cause: str | None, fixed: bool) -> None:
    """Run a broken agent and diagnose it. Without a CAUSE, list the agents."""
    if cause is None:
        for name, module in EXHIBITS.items():
            click.echo(f"{name:<24}{module.__doc__}")
        click.echo("\nRun one: python -m demo_agents.gallery CAUSE [--fixed]")
        return
    memory, store = MemoryExporter(), StoreExporter()
    EXHIBITS[cause].run([ConsoleExporter(), memory, store], fixed)
    store.flush(10)
    click.echo("\n$ loopsight why get_weather")
    loopsight(["why", "get_weather", memory.runs[-1].id], standalone_mode=False)


if __name__ == "__main__":
    main()
