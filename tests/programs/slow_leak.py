"""A leak with so few calls that tracing it is cheap even under emulation."""

import time

SESSIONS: list[bytes] = []


def remember_request(size: int) -> None:
    SESSIONS.append(b"x" * size)


while True:
    remember_request(100_000)
    time.sleep(0.25)
