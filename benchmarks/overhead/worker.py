"""One contestant's process. It does one run of its workload for each line read."""

import gc
import logging
import sys
import time

from benchmarks.overhead.contestants import CONTESTANTS
from benchmarks.overhead.workloads import WORKLOADS


class _Fail(logging.Handler):
    def emit(self, record):
        print(f"fault: {record.getMessage()}", flush=True)


def main(name, workload_name, sink):
    # Speed that comes from a swallowed fault would be no result.
    logging.getLogger("loopsight").addHandler(_Fail(logging.WARNING))
    logging.getLogger("opentelemetry.attributes").setLevel(logging.ERROR)  # One peer overflows.
    setup = CONTESTANTS[name].set_up(sink)
    workload = WORKLOADS[workload_name]
    for _round in sys.stdin:
        run = workload.prepare(setup.middleware, setup.config)
        gc.collect()
        gc.freeze()  # Or every collection would charge a contestant for what it imports.
        print("ready", flush=True)
        started = time.process_time()  # Of all threads, so background work counts.
        for _ in range(workload.runs):
            input()
            run()
            print("done", flush=True)
        input()
        for flush in setup.flushes:
            flush()
        print((time.process_time() - started) / workload.runs, flush=True)
        del run


if __name__ == "__main__":
    main(*sys.argv[1:])
