"""Fills containers of every kind and waits. Then prints Python's own figures of that moment as JSON."""

import collections
import functools
import gc
import json
import os
import re
import sys
import tempfile


class Session:
    def __init__(self, number: int) -> None:
        self.name = f"hunter2-{number}"
        self.scores = [number + 0.5]


class Point:
    __slots__ = ("x", "trail")


class Server:
    registry: set[int] = set()

    def __init__(self) -> None:
        self.cache: dict[str, bytes] = {}
        self.by_user = {"hunter2": collections.deque(bytes(100) for _ in range(20_000))}


@functools.lru_cache(maxsize=None)
def square(number: int) -> int:
    return number * number


def wait_with_statistics() -> str:
    """Waits right after taking them: reading them first could open another arena."""
    with tempfile.TemporaryFile("w+") as text:
        stderr = os.dup(2)
        os.dup2(text.fileno(), 2)
        sys._debugmallocstats()
        os.dup2(stderr, 2)
        os.write(1, b"ready\n")
        os.read(0, 1)
        text.seek(0)
        return text.read()


def own_figures() -> dict[str, object]:
    gc.collect()
    counts = collections.Counter(map(type, gc.get_objects()))
    stats = wait_with_statistics()

    def figure(label: str) -> int:
        found = re.findall(label + r"[^=]*= *([\d,]+)", stats)
        return sum(int(number.replace(",", "")) for number in found)

    return {
        "counts": {
            "__main__.Session": counts[Session],
            "__main__.Point": counts[Point],
            "list": counts[list],
            "function": counts[type(serve)],
        },
        "used": figure("bytes in allocated blocks"),
        "free": figure("bytes in available blocks") + figure("unused pools"),
        "sizes": {
            "__main__.BLOBS": sum(map(sys.getsizeof, [BLOBS, *BLOBS])),
            "__main__.Server.registry": sys.getsizeof(Server.registry)
            + sum(map(sys.getsizeof, Server.registry)),
        },
    }


def serve() -> None:
    backlog = [(number, None) for number in range(1000, 31_000)]
    print(json.dumps(own_figures()), flush=True)
    sys.stdin.readline()


SESSIONS = [Session(number) for number in range(60_000)]
# Every other one is freed, which leaves its pool half empty.
del SESSIONS[::2]
BLOBS = [bytes(50_000) for _ in range(100)]
server = Server()
server.cache.update((f"hunter2-{number}", b"x" * (number % 50)) for number in range(25_000))
Server.registry.update(range(1000, 41_000))
origin = Point()
origin.trail = [Point() for _ in range(15_000)]
for number in range(1000, 13_000):
    square(number)
serve()
