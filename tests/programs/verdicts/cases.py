"""The Python services of the verdict scoreboard; cases.c explains the arguments."""

import functools
import itertools
import json
import random
import sys
import time
import zlib

KEPT: dict[int, object] = {}
ROWS: list[object] = []


def serve_request(step: int) -> None:
    json.loads(json.dumps([{"id": step, "text": "x" * random.randrange(2000)} for _ in range(4)]))


@functools.lru_cache(maxsize=1000)
def render(key: int) -> bytes:
    return b"x" * (10_000 + key % 9000)


def lru_cache(step: int) -> None:
    render(step)


def cyclic_garbage(step: int) -> None:
    for _ in range(3):
        node: dict[str, object] = {"body": b"x" * (8000 + step % 100)}
        node["self"] = node


def batches(step: int) -> None:
    ROWS.extend((step, index, str(index)) for index in range(200))
    if step % 450 == 0:
        ROWS.clear()


def small_objects(step: int) -> None:
    KEPT[step] = [{"step": step, "name": f"user{index}"} for index in range(40)]


def bodies(step: int) -> None:
    KEPT[step] = b"x" * (12_000 + step % 100)  # culprit: bodies


def zlib_streams(step: int) -> None:
    if step % 2 == 0:
        KEPT[step] = zlib.compressobj()  # culprit: zlib_streams
        if step % 20:
            del KEPT[step]


def main(case: str, attached_at: int) -> None:
    random.seed(attached_at)
    due = 0.0
    for step in itertools.count():
        if step == attached_at:
            print("ready", flush=True)
            if not sys.stdin.readline():
                return
            due = time.monotonic()
        if step >= attached_at:
            due += 0.02
            time.sleep(max(0.0, due - time.monotonic()))
        serve_request(step)
        globals()[case](step)


main(sys.argv[1], int(sys.argv[2]))
