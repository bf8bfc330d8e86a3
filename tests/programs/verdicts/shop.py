"""A WSGI application that leaks through numpy, lxml and Pillow, a line each.

As a program it serves itself under gunicorn, and makes its own requests; cases.c explains the arguments.
"""

import http.client
import io
import itertools
import sys
import threading
import time
from collections.abc import Callable

import numpy
from gunicorn.app.base import BaseApplication
from gunicorn.workers.base import Worker
from lxml import etree
from PIL import Image

EMBEDDINGS: list[object] = []
CATALOGUES: list[object] = []
THUMBNAILS: list[object] = []
CATALOGUE: bytes = b"<shop>" + b'<item id="1"><name>Kettle</name></item>' * 300 + b"</shop>"


def embed() -> None:
    EMBEDDINGS.append(numpy.ones(30_000))  # culprit: gunicorn


def parse() -> None:
    CATALOGUES.append(etree.fromstring(CATALOGUE))  # culprit: gunicorn


def draw() -> bytes:
    THUMBNAILS.append(Image.new("RGB", (250, 250), "red"))  # culprit: gunicorn
    encoded = io.BytesIO()
    THUMBNAILS[-1].save(encoded, "BMP")
    return encoded.getvalue()[:2]


def application(environment: dict, start_response: Callable) -> list[bytes]:
    embed()
    parse()
    body = draw()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


def make_requests(port: int, attached_at: int) -> None:
    for step in itertools.count():
        if step == attached_at:
            print("ready", flush=True)
            if not sys.stdin.readline():
                return
        if step >= attached_at:
            time.sleep(0.02)
        if step % 50 == 0:
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("GET", "/")
            connection.getresponse().read()
            connection.close()
            if sys.argv[1] == "recent_only":
                del EMBEDDINGS[:-20], CATALOGUES[:-20], THUMBNAILS[:-20]


def start_client(worker: Worker) -> None:
    arguments = (worker.sockets[0].getsockname()[1], int(sys.argv[2]))
    threading.Thread(target=make_requests, args=arguments, daemon=True).start()


class Server(BaseApplication):
    def load_config(self) -> None:
        self.cfg.set("bind", "127.0.0.1:0")
        self.cfg.set("loglevel", "error")
        self.cfg.set("timeout", 0)
        self.cfg.set("post_worker_init", start_client)

    def load(self) -> Callable:
        return application


if __name__ == "__main__":
    Server().run()
