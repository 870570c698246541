"""Helpers for Lambda functions and webhooks that Wadi calls."""

from __future__ import annotations

import functools
import hmac
import json
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CoroutineType
from typing import Any, overload

from . import _exact, _kinesis
from ._api import log
from ._client import Client
from ._errors import WadiError
from ._records import Record, read_record

__all__ = ["records", "trigger_handler", "verify_webhook"]

Event = Mapping[str, Any] | str | bytes
Handler = Callable[..., dict[str, Any]]
Topics = str | Iterable[str] | None

_ENVELOPE_VERSION = 1
_UNREADABLE = (LookupError, TypeError, ValueError, AttributeError, RecursionError)


def records(event: Event, *, topics: Topics = None, client: Client | None = None) -> list[Record]:
    """The records of a trigger's delivery, of the SQS messages that a trigger sent, or of a Kinesis fan-out event.

    `topics` leaves out the others, since one stream carries every topic. `client` fetches what an event only points to,
    and by default is made from the environment when first needed.
    """
    reading = _Reading(topics, client)
    return [record for _, read in reading.items(event) for record in read()]


@overload
def trigger_handler(function: Callable[[Record], object], /) -> Handler: ...


@overload
def trigger_handler(
    *, ordered: bool = True, topics: Topics = None, client: Client | None = None
) -> Callable[[Callable[[Record], object]], Handler]: ...


def trigger_handler(
    function: Callable[[Record], object] | None = None,
    /,
    *,
    ordered: bool = True,
    topics: Topics = None,
    client: Client | None = None,
) -> Any:
    """Turns a function of one record into a Lambda handler that reports its exceptions as `batchItemFailures`.

    It stops at the first failure, and reports the rest as failed too. For an unordered trigger or a standard SQS
    queue, `ordered=False` goes on.
    """
    if function is None:
        return functools.partial(trigger_handler, ordered=ordered, topics=topics, client=client)
    reading = _Reading(topics, client)

    def handler(event: Event, context: object = None) -> dict[str, Any]:
        failed: list[Any] = []
        for identifier, read in reading.items(event):
            if (ordered and failed) or not _handles(function, identifier, read):
                failed.append(identifier)
        return {"batchItemFailures": [{"itemIdentifier": identifier} for identifier in failed]}

    return functools.wraps(function)(handler)


def _handles(function: Callable[[Record], object], identifier: Any, read: Callable[[], list[Record]]) -> bool:
    try:
        for record in read():
            if isinstance(result := function(record), CoroutineType):
                import asyncio

                asyncio.run(result)
    except Exception:  # noqa: BLE001 - it fails only its record
        log.exception("the handler failed on item %s", identifier)
        return False
    return True


def verify_webhook(
    body: str | bytes, headers: Mapping[str, str], secret: str, *, tolerance: float = 300
) -> list[Record]:
    """The records of a delivery, given its very body. Raises `unauthenticated` if the signature is wrong or old."""
    body = body.encode() if isinstance(body, str) else body
    try:
        key = b64decode(secret.removeprefix("whsec_").rstrip("=") + "==")
    except ValueError:
        key = b""
    if len(key) < 16:
        raise WadiError("invalid", "a webhook's secret is whsec_ and then 16 to 64 bytes in base64")
    named = {name.lower(): value for name, value in headers.items()}
    identity, sent, signatures = (named.get(f"webhook-{name}", "") for name in ("id", "timestamp", "signature"))
    signed = f"{identity}.{sent}.".encode(errors="replace") + body
    expected = b"v1," + b64encode(hmac.digest(key, signed, "sha256"))
    if not any(hmac.compare_digest(one, expected) for one in signatures.encode(errors="replace").split()):
        raise WadiError("unauthenticated", "the webhook's signature is missing or wrong")
    if not (sent.isdecimal() and abs(time.time() - float(sent)) <= tolerance):
        raise WadiError("unauthenticated", f"the webhook was not signed within {tolerance} s of now")
    return records(body)


def _malformed(error: Exception) -> WadiError:
    return WadiError("malformed", f"the event is not from a Wadi trigger or fan-out stream: {error!r:.200}")


class _Reading:
    def __init__(self, topics: Topics, client: Client | None) -> None:
        self._topics = None if topics is None else {topics} if isinstance(topics, str) else set(topics)
        self._client = client

    def items(self, event: Event) -> list[tuple[Any, Callable[[], list[Record]]]]:
        """The parts of an event that can fail alone: each one's identifier, and what reads its records."""
        try:
            parts = list(_parts(event if isinstance(event, Mapping) else _exact.parse(event)))
        except _UNREADABLE as error:
            raise _malformed(error) from error
        return [(identifier, functools.partial(self._read, read, part)) for identifier, read, part in parts]

    def _read(self, read: Callable[[Any], Iterable[Any]], part: Any) -> list[Record]:
        try:
            wanted = [one for one in read(part) if self._topics is None or one["topic"] in self._topics]
            return [record for record in map(self._record, wanted) if record]
        except _UNREADABLE as error:
            raise _malformed(error) from error

    def _record(self, fields: Mapping[str, Any]) -> Record | None:
        record: Record = read_record(fields["topic"], fields["partition"], fields)
        if fields.get("pointer"):
            return self._fetch(record, "it is too large for the stream")
        if not fields.keys() & {"value", "value_text", "value_base64"}:
            # Read as a tombstone, it would delete its key downstream.
            raise ValueError("a record has no value")
        if fields.get("value") is not None:
            text = json.dumps(fields["value"], ensure_ascii=False, separators=(",", ":"))
            record.raw = text.encode(errors="backslashreplace")
        return record

    def _fetch(self, record: Record, why: str) -> Record | None:
        place = f"{record.topic}/{record.partition} at {record.offset}"
        try:
            self._client = self._client or Client()
            fetched = self._client.get(record.topic, record.partition, record.offset)
        except WadiError as error:
            error.detail = f"{place} must be fetched, since {why}, but: {error.detail}"
            raise
        # Another timestamp means that the topic was made anew.
        if fetched and fetched.timestamp == record.timestamp:
            return fetched
        log.warning("%s was deleted before it could be fetched", place)
        return None


def _parts(event: Mapping[str, Any]) -> Iterator[tuple[Any, Callable[[Any], Iterable[Any]], Any]]:
    if "Records" in event:
        for item in event["Records"]:
            if "kinesis" in item:
                yield item["kinesis"]["sequenceNumber"], _envelopes, item["kinesis"]["data"]
            else:
                yield item["messageId"], lambda body: _exact.parse(body)["records"], item["body"]
    elif isinstance(event["records"], Mapping):
        for name, listed in event["records"].items():
            for fields in listed:
                yield {"partition": name, "offset": fields["offset"]}, _from_msk, fields
    else:
        for fields in event["records"]:
            yield fields["offset"], lambda fields: [fields], fields


def _envelopes(data: str) -> Iterator[dict[str, Any]]:
    for envelope in map(_exact.parse, _kinesis.unpack(b64decode(data))):
        if envelope["wadi"] != _ENVELOPE_VERSION:
            raise WadiError("damaged", f"an envelope of version {envelope['wadi']!r} needs a newer wadi-client")
        yield envelope


def _from_msk(fields: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    headers = [
        {"key": name, "value_base64": None if value is None else b64encode(bytes(byte & 0xFF for byte in value))}
        for header in fields["headers"]
        for name, value in header.items()
    ]
    place = {name: fields[name] for name in ("topic", "partition", "offset", "timestamp")}
    yield {**place, "key_base64": fields.get("key"), "value_base64": fields.get("value"), "headers": headers}
