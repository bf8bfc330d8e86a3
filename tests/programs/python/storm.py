"""Makes and drops functions for argv[1] seconds a step, and at least argv[2] of them.

Function number n is `f_n`, allocates on line 2 + n % 7 of `<storm-n>`, and asks for 1000 + n bytes.
Each is freed before the next is made, which so gets its addresses. One block in 1,000 is kept.
"""

import sys
import time

NUMBERS: int = 100_003
kept: dict[int, object] = {}


def run(number: int) -> None:
    source = f"def f_{number}():" + "\n" * (1 + number % 7) + f" return bytearray({999 + number})"
    names: dict[str, object] = {}
    exec(compile(source, f"<storm-{number}>", "exec"), names)
    block = names[f"f_{number}"]()
    names.clear()
    if number % 1000 == 0:
        kept[number] = block


made = 0
while True:
    print(made, flush=True)
    if not sys.stdin.readline():
        break
    end, least = time.monotonic() + float(sys.argv[1]), made + int(sys.argv[2])
    while made < least or time.monotonic() < end:
        run(made % NUMBERS)
        made += 1
