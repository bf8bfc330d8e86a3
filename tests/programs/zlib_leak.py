"""A service that compresses replies, and forgets to drop the stream of one request in twenty."""

import itertools
import time
import zlib

sessions: dict[int, object] = {}
cache: dict[int, bytes] = {}

print("ready", flush=True)
for request in itertools.count():
    stream = sessions[request] = zlib.compressobj()
    cache[request % 200] = stream.compress(b"reply" * 100) + bytes(200_000)
    if request % 20:
        del sessions[request]
    time.sleep(0.01)
