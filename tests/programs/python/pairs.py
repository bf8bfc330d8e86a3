"""At each step, makes argv[1] malloc and free pairs under 30 Python frames, each its own function.

If argv[2] is the directory where memray is installed, memray traces it with native stacks.
"""

import sys
import tempfile

# Enough for the interpreter to specialise the calls, as it has in a server.
WARM_UP_CALLS: int = 100
names: dict[str, object] = {}


def frame_1(pairs: int) -> None:
    size = 600
    for _ in range(pairs):
        # The cheapest way to an object too large for Python's own allocator.
        b"x" * size


names["frame_1"] = frame_1
for depth in range(2, 30):
    source = f"def frame_{depth}(pairs):\n    frame_{depth - 1}(pairs)"
    exec(compile(source, f"/srv/layer_{depth // 3}.py", "exec"), names)
for _ in range(WARM_UP_CALLS):
    names["frame_29"](0)
if len(sys.argv) > 2:
    sys.path.append(sys.argv[2])
    import memray

    capture = tempfile.TemporaryFile()
    path = f"/proc/self/fd/{capture.fileno()}"
    destination = memray.FileDestination(path, overwrite=True, compress_on_exit=False)
    tracker = memray.Tracker(destination=destination, native_traces=True)
    tracker.__enter__()
while True:
    print("resting", flush=True)
    if not sys.stdin.readline():
        break
    names["frame_29"](int(sys.argv[1]))
