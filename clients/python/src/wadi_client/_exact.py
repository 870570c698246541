"""Parses an event's JSON, and keeps each record's value as the text that was stored."""

from __future__ import annotations

import json
import re
from typing import Any

# Numbers stay text, so that one too long for `int` cannot fail its whole event.
_skip = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode
_parse = json.JSONDecoder().raw_decode
_PUNCTUATION = re.compile(r"[ \t\r\n]*([\[\]{}:,]?)[ \t\r\n]*")


def parse(text: str | bytes) -> dict[str, Any]:
    """An envelope or a delivery, with each `value` turned into `value_text`."""
    text = text if isinstance(text, str) else text.decode()
    fields, end = _object(text, 0)
    if end != len(text):
        raise ValueError(f"there is more after the JSON, at {end}")
    return fields


def _mark(text: str, at: int, *allowed: str) -> tuple[str, int]:
    found = _PUNCTUATION.match(text, at)
    if not found or found[1] not in allowed:
        raise ValueError(f"expected {' or '.join(allowed)} at {at}")
    return found[1], found.end()


def _object(text: str, at: int) -> tuple[dict[str, Any], int]:
    fields: dict[str, Any] = {}
    mark, at = _mark(text, at, "{")
    while mark != "}":
        name, at = _parse(text, at)
        _, start = _mark(text, at, ":")
        if name == "value":
            value, at = _skip(text, start)
            fields["value_text"] = None if value is None else text[start:at]
        elif name == "records" and text.startswith("[", start):
            fields[name], at = _objects(text, start)
        else:
            fields[name], at = _parse(text, start)
        mark, at = _mark(text, at, ",", "}")
    return fields, at


def _objects(text: str, at: int) -> tuple[list[dict[str, Any]], int]:
    objects: list[dict[str, Any]] = []
    mark, at = _mark(text, at, "[")
    if text.startswith("]", at):
        return objects, at + 1
    while mark != "]":
        fields, at = _object(text, at)
        objects.append(fields)
        mark, at = _mark(text, at, ",", "]")
    return objects, at
