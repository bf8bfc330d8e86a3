"""Four threads build and drop objects at each step, and rest between steps."""

import json
import sys
import threading

THREADS: int = 4
barrier = threading.Barrier(THREADS + 1)
kept: list[object] = []


def work() -> None:
    while True:
        barrier.wait()
        rows = [{"id": n, "text": "x" * (n % 2000)} for n in range(5000)]
        kept.append(json.loads(json.dumps(rows)))
        barrier.wait()


for _ in range(THREADS):
    threading.Thread(target=work, daemon=True).start()
while True:
    barrier.wait()
    barrier.wait()
    print("resting", flush=True)
    if not sys.stdin.readline():
        break
