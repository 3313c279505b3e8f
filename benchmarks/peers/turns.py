"""How a training script takes turns with the others: it reports, and waits for a line on standard input."""

import json
import resource
import sys
import time

_since = time.perf_counter()


def end_turn(images: int, loss: float) -> None:
    global _since
    rate = images / (time.perf_counter() - _since)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(
        json.dumps({"images_per_second": rate, "loss": float(loss), "peak_mb": peak, "time": time.time()}), flush=True
    )
    if not sys.stdin.readline():
        sys.exit()
    _since = time.perf_counter()
