"""One contestant's process: it reads a workload's name, runs a batch, and prints the CPU time."""

import gc
import logging
import sys
import time

from benchmarks.overhead.contestants import CONTESTANTS
from benchmarks.overhead.workloads import WORKLOADS


class _Fail(logging.Handler):
    def emit(self, record):
        print(f"fault: {record.getMessage()}", flush=True)


def main(name, sink):
    # Speed that comes from a swallowed fault would be no result.
    logging.getLogger("loopsight").addHandler(_Fail(logging.WARNING))
    setup = CONTESTANTS[name].set_up(sink)
    for line in sys.stdin:
        workload = WORKLOADS[line.strip()]
        run = workload.prepare(setup.middleware, setup.config)
        gc.collect()
        started = time.process_time()  # Of all threads, so background work counts.
        run(workload.runs)
        for flush in setup.flushes:
            flush()
        print((time.process_time() - started) / workload.runs, flush=True)
        del run
        gc.collect()
        gc.freeze()  # Or every collection would charge a contestant for what it imports.


if __name__ == "__main__":
    main(*sys.argv[1:])
