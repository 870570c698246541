"""How Python values become a record's bytes, and come back."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NoReturn

CONTENT_TYPE = "content-type"
BINARY = "application/octet-stream"
# Senders label JSON with these when they are not told otherwise.
_VAGUE_TYPES = ("", "text/plain", "application/x-www-form-urlencoded")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_from_json = json.JSONDecoder(parse_constant=_refuse_constant).decode


def media_type(headers: Sequence[tuple[str, str | bytes | None]]) -> str:
    """The `content-type` header without its parameters, or an empty string."""
    for name, value in reversed(headers):
        if name.lower() == CONTENT_TYPE and value:
            return (value if isinstance(value, str) else str(value, "latin-1")).partition(";")[0].strip().lower()
    return ""


def may_be_json(media: str) -> bool:
    return media in _VAGUE_TYPES or media.endswith("json")


def decode(raw: bytes, media: str = "") -> Any:
    """JSON if the bytes are that, and their media type does not say otherwise."""
    if may_be_json(media):
        try:
            return _from_json(raw.decode())
        except (ValueError, RecursionError):
            pass
    return text_or_bytes(raw) if media.startswith("text/") else raw


def text_or_bytes(raw: bytes) -> str | bytes:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw
