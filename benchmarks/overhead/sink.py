"""A loopback server that takes whatever is exported, and measures it."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import zstandard
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.overhead.workloads import MARK


class Received(NamedTuple):
    size: int
    """Bytes of traces, uncompressed."""
    spans: int
    has_content: bool


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        if "Content-Length" in self.headers:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.server.bodies.append((self.path, self.headers["Content-Encoding"], body))
        self._reply(b"")

    def do_GET(self):
        self._reply(b'{"instance_flags": {"zstd_compression_enabled": true}}')  # For LangSmith.

    def _reply(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class Sink(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.bodies = f"http://127.0.0.1:{self.server_port}", []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self):
        self.shutdown()  # Or its thread would spin on the closed socket, on the contestants' core.
        super().server_close()

    def take(self):
        """Measure and forget what has arrived."""
        bodies, self.bodies = self.bodies, []
        size, spans, has_content = 0, 0, False
        for path, encoding, body in bodies:
            if path.endswith("/metrics"):
                continue
            if encoding == "zstd":
                body = zstandard.ZstdDecompressor().decompressobj().decompress(body)
            elif encoding == "gzip":
                body = gzip.decompress(body)
            size, has_content = size + len(body), has_content or MARK.encode() in body
            if path.endswith("/traces"):
                for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                    spans += sum(len(scope.spans) for scope in resource.scope_spans)
        return Received(size, spans, has_content)
