"""A WSGI application that allocates hundreds of native blocks for each request, and keeps one.

As a program it makes its own requests, without a server and without pause.
"""

import json
import sys
from collections.abc import Callable

KEPT: list[bytes] = []
DOCUMENT: str = json.dumps([{"text": "x" * (600 + number)} for number in range(100)])


def application(environment: dict, start_response: Callable) -> list[bytes]:
    texts = [item["text"].upper() for item in json.loads(DOCUMENT)]
    KEPT.append(texts[0].encode())  # culprit: every request
    start_response("200 OK", [("Content-Length", "2")])
    return [b"OK"]


if __name__ == "__main__":
    print("ready", flush=True)
    if sys.stdin.readline():
        while True:
            application({}, lambda status, headers: None)
