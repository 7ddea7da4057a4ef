"""One contestant's process. Given a workload's name, it runs a slice for each line read."""

import gc
import logging
import sys
import time

from benchmarks.overhead.contestants import CONTESTANTS
from benchmarks.overhead.workloads import SLICES, WORKLOADS


class _Fail(logging.Handler):
    def emit(self, record):
        print(f"fault: {record.getMessage()}", flush=True)


def main(name, sink):
    # Speed that comes from a swallowed fault would be no result.
    logging.getLogger("loopsight").addHandler(_Fail(logging.WARNING))
    logging.getLogger("opentelemetry.attributes").setLevel(logging.ERROR)  # One peer overflows.
    setup = CONTESTANTS[name].set_up(sink)
    for line in sys.stdin:
        workload = WORKLOADS[line.strip()]
        run = workload.prepare(setup.middleware, setup.config)
        gc.collect()
        gc.freeze()  # Or every collection would charge a contestant for what it imports.
        print("ready", flush=True)
        started = time.process_time()  # Of all threads, so background work counts.
        for _ in range(SLICES):
            input()
            run(workload.runs)
            print("done", flush=True)
        input()
        for flush in setup.flushes:
            flush()
        print((time.process_time() - started) / (SLICES * workload.runs), flush=True)
        del run


if __name__ == "__main__":
    main(*sys.argv[1:])
