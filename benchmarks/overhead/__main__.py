"""Measure the CPU that Loopsight and its peers add to an agent.

Each contestant has a process of its own, and each peer a venv of its own with this one's
LangChain. They take turns, a batch at a time, and each batch is divided by the bare agent's
batches of the same round.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

from benchmarks.overhead.contestants import CONTESTANTS
from benchmarks.overhead.sink import Sink
from benchmarks.overhead.workloads import WORKLOADS

ROOT = Path(__file__).parents[2]
SHARED = ["langchain", "langchain-core", "langgraph", "pydantic"]
WITHOUT_AGENT = ["bare", "bare again", "empty handler", "Loopsight on another agent"]


def python_with(packages):
    if not packages:
        return sys.executable
    venv = ROOT / ".tools" / "peers" / re.match(r"[\w-]+", packages[0])[0]
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, venv], check=True)
    same = [f"{name}=={version(name)}" for name in SHARED]
    # OpenTelemetry's packages pin one another, so a peer may need another patch release.
    same.append(f"opentelemetry-sdk=={version('opentelemetry-sdk').rpartition('.')[0]}.*")
    install = ["pip", "install", "--python", venv, "--compile-bytecode"]
    exporter = "opentelemetry-exporter-otlp-proto-http"
    subprocess.run([*uv, *install, *packages, *same, exporter], check=True)
    return venv / ("Scripts" if os.name == "nt" else "bin") / "python"


def start(name, sink, stack):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OTEL_", "LANG", "LOOP"))}
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    worker = subprocess.Popen(
        [
            python_with(CONTESTANTS[name].packages),
            "-m",
            "benchmarks.overhead.worker",
            name,
            sink.url,
        ],
        cwd=folder,
        env={**inherited, "PYTHONPATH": str(ROOT), "PYTHONHASHSEED": "0"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    return stack.enter_context(worker)


def batch(name, worker, workload, sink):
    print(workload, file=worker.stdin, flush=True)
    seconds, received = float(worker.stdout.readline()), sink.take()
    expected = CONTESTANTS[name]
    if (received.size > 0, received.has_content) != (expected.exports, expected.has_content):
        raise SystemExit(f"{name} exported {received} on {workload}, which is not what it should")
    return seconds, received


def measure(workload, workers, sink, rounds):
    names = [name for name in workers if workload != "model" or name in WITHOUT_AGENT]
    times, received, shuffler = {name: [] for name in names}, {}, random.Random(0)
    for _ in range(1 + max(2, rounds // WORKLOADS[workload].rounds_divisor)):
        for name in shuffler.sample(names, len(names)):
            seconds, received[name] = batch(name, workers[name], workload, sink)
            times[name].append(seconds)
    runs = WORKLOADS[workload].runs
    for name in names:
        # The first round warms up, and puts the earlier history into the store.
        ratios = [own / bare for own, bare in zip(times[name], times["bare"], strict=True)][1:]
        low, ratio, high = statistics.quantiles(ratios, method="inclusive")
        yield {
            "workload": workload,
            "contestant": name,
            "ms": round(statistics.median(times[name][1:]) * 1e3, 2),
            "ratio": round(ratio, 3),
            "quartiles": [round(low, 3), round(high, 3)],
            "bytes": received[name].size // runs,
            "spans": received[name].spans / runs,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--only", default="", help="a regular expression for contestants' names")
    parser.add_argument("--json", type=Path, help="write the results here too")
    options = parser.parse_args()
    names = [name for name in CONTESTANTS if name == "bare" or re.search(options.only, name)]
    rows = []
    with ExitStack() as stack:
        sink = stack.enter_context(Sink())
        workers = {name: start(name, sink, stack) for name in names}
        for workload in options.workloads:
            print(f"\n{workload}: {WORKLOADS[workload].description}")
            for row in measure(workload, workers, sink, options.rounds):
                rows.append(row)
                print(
                    "  {contestant:<30}{ms:>9.2f} ms  x{ratio:<6.2f}({quartiles[0]:.2f} to "
                    "{quartiles[1]:.2f}) {bytes:>12,} bytes {spans:>5.0f} spans".format(**row),
                    flush=True,
                )
    if options.json:
        options.json.write_text(json.dumps(rows), encoding="utf-8")


if __name__ == "__main__":
    main()
