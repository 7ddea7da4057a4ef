"""Measure the CPU that Loopsight and its peers add to an agent.

Each contestant has a new process for each workload, and each peer a venv of its own with this
one's LangChain. They take turns of one run in a shuffled order, so that the machine's changes of
speed fall on all alike, and each round's CPU time is divided by the bare agent's.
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
from functools import cache
from importlib.metadata import version
from pathlib import Path

from benchmarks.overhead.contestants import CONTESTANTS
from benchmarks.overhead.sink import Sink
from benchmarks.overhead.workloads import WORKLOADS

ROOT = Path(__file__).parents[2]
SHARED = ["langchain", "langchain-core", "langgraph", "pydantic"]
FEWEST_ROUNDS = 2
WITHOUT_AGENT = ["bare", "bare again", "empty handler", "Loopsight on another agent"]


@cache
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


class Worker:
    """A contestant's process, and the sink that it exports to."""

    def __init__(self, name, workload, stack):
        self.name, self.sink = name, stack.enter_context(Sink())
        python = python_with(CONTESTANTS[name].packages)
        env = {k: v for k, v in os.environ.items() if not k.startswith(("OTEL_", "LANG", "LOOP"))}
        process = subprocess.Popen(
            [python, "-m", "benchmarks.overhead.worker", name, workload, self.sink.url],
            cwd=stack.enter_context(tempfile.TemporaryDirectory()),
            env={**env, "PYTHONPATH": str(ROOT), "PYTHONHASHSEED": "0"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.process = stack.enter_context(process)

    def ask(self):
        print(file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer or answer.startswith("fault"):
            raise SystemExit(f"{self.name} failed. {answer}")
        return answer

    def finish(self):
        seconds, received, expected = float(self.ask()), self.sink.take(), CONTESTANTS[self.name]
        if (received.size > 0, received.has_content) != (expected.exports, expected.has_content):
            raise SystemExit(f"{self.name} exported {received}, which is not what it should")
        return seconds, received


def measure(workload, workers, rounds):
    names, runs = list(workers), WORKLOADS[workload].runs
    times, received, shuffler = {name: [] for name in names}, {}, random.Random(0)
    for _round in range(1 + max(FEWEST_ROUNDS, round(rounds * WORKLOADS[workload].rounds))):
        for _ in range(1 + runs):
            for name in shuffler.sample(names, len(names)):
                workers[name].ask()
        for name in names:
            seconds, received[name] = workers[name].finish()
            times[name].append(seconds)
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


def heats(workload, names, rounds):
    """Those that export content are slow, and too far apart to need many rounds."""
    slow = [name for name in names if CONTESTANTS[name].has_content]
    yield from heat(workload, [name for name in names if name not in slow], rounds)
    if slow:
        yield from heat(workload, ["bare", *slow], FEWEST_ROUNDS)[1:]


def heat(workload, names, rounds):
    with ExitStack() as stack:
        workers = {name: Worker(name, workload, stack) for name in names}
        return list(measure(workload, workers, rounds))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--only", default="", help="a regular expression for contestants' names")
    parser.add_argument("--json", type=Path, help="write the results here too")
    options = parser.parse_args()
    names = [name for name in CONTESTANTS if name == "bare" or re.search(options.only, name)]
    if hasattr(os, "sched_setaffinity"):  # Cores differ in speed, so all share one.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rows = []
    for workload in options.workloads:
        print(f"\n{workload}: {WORKLOADS[workload].description}")
        entered = [name for name in names if workload != "model" or name in WITHOUT_AGENT]
        for row in heats(workload, entered, options.rounds):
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
