"""Serving the viewer on the loopback interface."""

import socket

import uvicorn
from starlette.types import ASGIApp


def listen(port: int) -> socket.socket:
    """Take the port, or a free one for 0. Connections queue from now on, so none is refused."""
    return socket.create_server(("127.0.0.1", port))


def server_for(app: ASGIApp) -> uvicorn.Server:
    """A quiet server. Start it with `.run([listener])`."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    return uvicorn.Server(config)
