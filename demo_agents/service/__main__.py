"""Start the service's workers."""

import os

import click
import uvicorn

PORT = click.IntRange(1, 65535)


@click.command(context_settings={"show_default": True})
@click.option("--port", type=PORT, default=8000)
@click.option("--workers", type=click.IntRange(1, 16), default=2)
@click.option("--metrics-port", type=PORT, default=9464, help="The first of one for each worker.")
def main(port: int, workers: int, metrics_port: int) -> None:
    """Serve the support agent on this machine."""
    os.environ["DEMO_METRICS_PORTS"] = f"{metrics_port} {metrics_port + workers}"
    uvicorn.run(
        "demo_agents.service.app:app",
        host="127.0.0.1",
        port=port,
        workers=workers,
        access_log=False,
        timeout_worker_healthcheck=120,  # Importing LangChain can outlast the default.
    )


if __name__ == "__main__":
    main()
