"""Keeps memory from many kinds of place, and says what `traceback` makes of each.

It waits at "ready", then prints {place: {"bytes": N, "stack": [[function, file, line], ...]}}.
With the argument "fork" a child does that, with "now" it does not wait.
"""

import asyncio
import ctypes
import json
import mmap
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator

SIZE: int = 200_000
# Enough for the interpreter to specialise its instructions.
ROUNDS: int = 40
libc = ctypes.CDLL(None)
kept: list[object] = []
places: dict[str, dict] = {}


def keep(place: str, block: object) -> None:
    stack = [
        [getattr(frame.f_code, "co_qualname", frame.f_code.co_name), frame.f_code.co_filename, line]
        for frame, line in traceback.walk_stack(sys._getframe(1))
    ]
    entry = places.setdefault(place, {"bytes": 0, "stack": stack})
    assert entry["stack"] == stack
    entry["bytes"] += SIZE
    kept.append(block)


class Cache:
    def __init__(self) -> None:
        keep("constructor", bytearray(SIZE))

    def größe_漢(self, depth: int) -> None:
        if depth:
            return self.größe_漢(depth - 1)
        keep("recursion", bytearray(SIZE))


def two_lines() -> None:
    keep("first line", bytearray(SIZE))
    keep("second line", bytearray(SIZE))


def numbers() -> Iterator[int]:
    yield 1
    keep("generator", bytearray(SIZE))


def delegate() -> Iterator[int]:
    yield from numbers()


def catcher() -> Iterator[None]:
    try:
        yield
    except KeyError:
        keep("throw", bytearray(SIZE))
        yield


def throw() -> None:
    def outer() -> Iterator[None]:
        yield from catcher()

    generator = outer()
    next(generator)
    generator.throw(KeyError())


async def fetch() -> None:
    await asyncio.sleep(0)
    keep("coroutine", bytearray(SIZE))


async def handle() -> None:
    await fetch()


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
def compare(left: int, right: int) -> int:
    keep("callback", bytearray(SIZE))
    return 0


def sort() -> None:
    libc.qsort((ctypes.c_int * 2)(), 2, 4, compare)


def without_gil() -> None:
    keep("without the GIL", libc.malloc(SIZE))


def in_threads() -> None:
    threads = [threading.Thread(target=without_gil) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def generated() -> None:
    # The code is freed at once, and its line table takes many pieces.
    exec(compile("x = 1\n" * 400 + "keep('exec', bytearray(SIZE))", "<generated>", "exec"))


def map_pages() -> None:
    keep("mapping", mmap.mmap(-1, SIZE, flags=mmap.MAP_PRIVATE))


def main() -> None:
    steps: list[Callable[[], object]] = [
        lambda: Cache().größe_漢(12),
        two_lines,
        lambda: [n for n in delegate()],
        throw,
        lambda: asyncio.run(handle()),
        sort,
        in_threads,
        generated,
        map_pages,
    ]
    for step in steps:
        for _ in range(ROUNDS):
            step()
    source = "password = bytearray(SIZE); kept.append(password)"
    exec(compile(source, source, "exec"))


def checkpoint(line: str) -> None:
    print(line, flush=True)
    if not sys.stdin.readline():
        os._exit(0)


if "now" not in sys.argv:
    checkpoint("ready")
if "fork" in sys.argv:
    if os.fork():
        os.wait()
        os._exit(0)
    checkpoint(str(os.getpid()))
main()
checkpoint(json.dumps(places))
