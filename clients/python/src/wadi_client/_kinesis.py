"""The Kinesis Producer Library's format for many records in one: a magic number, protobuf, and its MD5."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from ._errors import WadiError

_MAGIC = b"\xf3\x89\x9a\xc2"
_DIGEST_BYTES = 16
# The field that holds an aggregate's parts, and the one that holds a part's data.
_PARTS = _DATA = 3


def unpack(data: bytes) -> list[bytes]:
    """A record that is not an aggregate is its own only part."""
    if not data.startswith(_MAGIC):
        return [data]
    body = data[len(_MAGIC) : -_DIGEST_BYTES]
    if hashlib.md5(body, usedforsecurity=False).digest() != data[-_DIGEST_BYTES:]:
        raise WadiError("damaged", "an aggregate fails its checksum")
    return [inner for part in _fields(body, _PARTS) for inner in _fields(part, _DATA)]


def _varint(message: bytes, at: int) -> tuple[int, int]:
    number = 0
    for index, byte in enumerate(message[at : at + 10]):
        number |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return number, at + index + 1
    raise WadiError("damaged", "an aggregate has a broken number")


def _fields(message: bytes, wanted: int) -> Iterator[bytes]:
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        size, at = _varint(message, at)
        if tag & 7 == 2 and at + size <= len(message):
            if tag >> 3 == wanted:
                yield message[at : at + size]
            at += size
        elif tag & 7 != 0:
            raise WadiError("damaged", "an aggregate has a broken field")
