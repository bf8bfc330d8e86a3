"""A WSGI application that leaks through numpy, lxml and Pillow, a line each."""

import io
from collections.abc import Callable

import numpy
from lxml import etree
from PIL import Image

EMBEDDINGS: list[object] = []
CATALOGUES: list[object] = []
THUMBNAILS: list[object] = []
CATALOGUE: bytes = b"<shop>" + b'<item id="1"><name>Kettle</name></item>' * 300 + b"</shop>"


def embed() -> None:
    EMBEDDINGS.append(numpy.ones(30_000))  # leaks


def parse() -> None:
    CATALOGUES.append(etree.fromstring(CATALOGUE))  # leaks


def draw() -> bytes:
    THUMBNAILS.append(Image.new("RGB", (250, 250), "red"))  # leaks
    encoded = io.BytesIO()
    THUMBNAILS[-1].save(encoded, "BMP")
    return encoded.getvalue()[:2]


def application(environment: dict, start_response: Callable) -> list[bytes]:
    embed()
    parse()
    body = draw()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
