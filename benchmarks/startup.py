"""The time to import Loopsight and build the middleware, beyond LangChain and OpenTelemetry."""

import os
import statistics
import subprocess
import sys
import tempfile

PROGRAM = """
import time
import langchain.agents, opentelemetry.sdk.metrics, opentelemetry.sdk.trace

started = time.perf_counter()
import loopsight
loopsight.ObservabilityMiddleware()
print(time.perf_counter() - started)
"""


def main():
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
        for exporters in ("console,store", "otel"):
            seconds = [
                float(
                    subprocess.check_output(
                        [sys.executable, "-c", PROGRAM],
                        cwd=folder,
                        env={**env, "LOOPSIGHT_EXPORTERS": exporters},
                        stderr=subprocess.DEVNULL,
                    )
                )
                for _ in range(10)
            ][1:]  # The first compiles the bytecode, as installing does.
            low, middle, high = (s * 1e3 for s in statistics.quantiles(seconds, method="inclusive"))
            print(f"{exporters:<14} {middle:.0f} ms ({low:.0f} to {high:.0f})")


if __name__ == "__main__":
    main()
