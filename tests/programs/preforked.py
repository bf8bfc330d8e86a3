"""A WSGI application whose table is loaded before the fork. Reading it writes its reference counts."""

import os
from typing import Callable

TABLE: list[str] = [f"row {number:0100}" for number in range(300_000)]


def application(environ: dict[str, str], start_response: Callable[..., None]) -> list[bytes]:
    if environ["PATH_INFO"] == "/scan":
        sum(map(len, TABLE))
    start_response("200 OK", [])
    return [str(os.getpid()).encode()]
