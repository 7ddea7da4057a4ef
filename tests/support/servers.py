"""Loopback servers that stand in for model providers."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

EXCHANGES = Path(__file__).parent.parent / "data" / "exchanges"


def exchanges(name):
    """Recorded `{request, status, response}` exchanges with llama.cpp or Ollama."""
    return json.loads((EXCHANGES / f"{name}.json").read_text(encoding="utf-8"))


@contextmanager
def provider(replies):
    """Serve `replies` in order; the server has `.url` and the JSON `.requests` it received.

    A reply is a JSON body, a string of server-sent events, an exchange with `status` and
    `response`, or a function from the request's body to one of those. The last one repeats.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(request)
            reply = replies[min(len(server.requests), len(replies)) - 1]
            reply, status = reply(request) if callable(reply) else reply, 200
            if isinstance(reply, dict) and {"status", "response"} <= set(reply):
                reply, status = reply["response"], reply["status"]
            streams = isinstance(reply, str)
            body = (reply if streams else json.dumps(reply)).encode()
            self.send_response(status)
            self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
