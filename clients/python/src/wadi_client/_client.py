"""The blocking client."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from types import CoroutineType
from typing import Any

from . import _queue, _transform
from ._admin import Admin
from ._api import Api, milliseconds, random_id
from ._consumer import Consumer
from ._errors import WadiError, refused
from ._member import Member
from ._producer import Producer
from ._queue import Settled
from ._reader import Reader
from ._reading import Start, topic_names
from ._records import (
    Headers,
    Key,
    NewRecord,
    Placement,
    QueueRecord,
    Record,
    checked_name,
    read_record,
    write_body,
    write_item,
)
from ._stop import following

Receipts = Iterable[QueueRecord | str]

_REQUEST_BYTES = 4 * 1024 * 1024


class Client(Admin):
    """A connection to one deployment, for any number of threads. It makes no request until it is used.

    The deployment is `url`, `stack`, or the environment's WADI_URL or WADI_STACK. `endpoints` gives the functions' URLs
    and skips discovery. With no `key` or WADI_KEY, requests to AWS are signed with the usual credentials, or with those
    of a boto3 or botocore `session`. Every duration is in seconds: `timeout` limits an attempt, and `retry_for` is how
    long after a call's start another attempt may begin.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        key: str | None = None,
        stack: str | None = None,
        endpoints: Mapping[str, str] | None = None,
        session: Any = None,
        region: str | None = None,
        retry_for: float = 60,
        timeout: float = 35,
    ) -> None:
        self._api = Api(url, key, stack, endpoints, session, region, retry_for, timeout)

    def close(self) -> None:
        """Closes idle connections."""
        self._api.pool.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(
        self,
        topic: str,
        value: Any,
        *,
        key: Key = None,
        headers: Headers | None = None,
        partition: int | None = None,
        partition_key: str | None = None,
        timestamp: int | None = None,
        idempotency_key: str | None = None,
    ) -> Placement:
        """Writes one record, once however many attempts that takes."""
        record = NewRecord(value, key, headers, topic, partition, partition_key, timestamp)
        return self._write(topic, [record], idempotency_key)[0]

    def send_batch(
        self, topic: str | None, records: Iterable[Any], *, idempotency_key: str | None = None
    ) -> list[Placement]:
        """Writes values or `NewRecord`s in one request, all or none."""
        return self._write(topic, _listed(records), idempotency_key)

    def append(
        self,
        topic: str,
        records: Iterable[Any],
        *,
        expected_offset: int,
        partition: int = 0,
        idempotency_key: str | None = None,
    ) -> list[Placement]:
        """Writes to a partition only if its next offset is the expected one, and otherwise raises `offset_mismatch`."""
        new = [one if isinstance(one, NewRecord) else NewRecord(one) for one in _listed(records)]
        if any(one.topic not in (None, topic) or one.partition not in (None, partition) for one in new):
            raise refused("a record names another topic or partition than the append does")
        expected = [{"topic": topic, "partition": partition, "offset": expected_offset}]
        return self._write(topic, [one._replace(partition=partition) for one in new], idempotency_key, expected)

    def _write(self, topic: str | None, items: list[Any], key: str | None, expected: Any = None) -> list[Placement]:
        if not items:
            return []
        topics, records = zip(*(write_item(topic, item) for item in items))
        body = write_body(records, expected_offsets=expected)
        if len(body) > _REQUEST_BYTES:
            raise refused(f"one write may take {_REQUEST_BYTES} bytes; a producer splits a larger one", "too_large")
        key, query = random_id() if key is None else key, {"offsets": "true"}
        reply = self._api.call(
            "produce", "POST", ("records",), body, effect="idempotent", query=query, idempotency_key=key
        )
        return [Placement(name, at["partition"], at["offset"]) for name, at in zip(topics, reply.body["records"])]

    def producer(
        self, *, linger: float | None = None, buffer_bytes: int = 32 * 1024 * 1024, offsets: bool = True
    ) -> Producer:
        """A batching producer. `linger` overrides the topic's pace, and `offsets=False` asks for no placements."""
        return Producer(self._api, linger, buffer_bytes, offsets)

    def consume(
        self,
        topics: str | Iterable[str],
        *,
        group: str | None = None,
        start: Start = "earliest",
        until_end: bool = False,
        timeout: float | None = None,
        partitions: Iterable[int] | None = None,
        member: str | None = None,
        lease: float = 30,
        max_idle: float = 900,
        max_records: int = 10_000,
    ) -> Consumer:
        """The topics' records, in order within each partition. `timeout` ends the loop after that long with none."""
        names = topic_names(topics)
        _check_positive(max_records)
        if group is None:
            only = None if partitions is None else list(partitions)
            return Consumer(Reader(self._api, names, start, until_end, only, max_records), timeout)
        if partitions is not None:
            raise WadiError("invalid", "a group assigns its own partitions, so it takes no partitions=")
        return Consumer(
            Member(self._api, group, names, start, until_end, member, lease, max_idle, max_records), timeout
        )

    def get(self, topic: str, partition: int, offset: int) -> Record | None:
        """The record at an offset, or None if there is none, as after retention or compaction."""
        path = ("topics", topic, "partitions", str(partition), "records")
        try:
            reply = self._api.call("fetch", "GET", path, query={"offset": offset, "max_records": 1, "format": "base64"})
        except WadiError as error:
            if error.code == "offset_out_of_range":
                return None
            raise
        found = (read_record(topic, partition, one) for one in reply.body["records"] if one["offset"] == offset)
        return next(found, None)

    def transform(
        self,
        topics: str | Iterable[str],
        function: Callable[[Record], Any],
        *,
        group: str,
        to: str | None = None,
        start: Start = "earliest",
        until_end: bool = False,
        member: str | None = None,
        lease: float = 30,
        max_idle: float = 900,
        max_records: int = 10_000,
        stop: threading.Event | None = None,
    ) -> None:
        """Writes what `function` returns for each record, exactly once.

        It returns None, one output, or a list or an iterator of them. An output is a `NewRecord`, or a value for the
        topic `to`. It can be called again for a record whose output was not committed.
        """
        _check_positive(max_records)
        names, to = topic_names(topics), to and checked_name(to)
        reader = Member(self._api, group, names, start, until_end, member, lease, max_idle, max_records, True)
        with following(stop) as reader.stop:
            _transform.transform(self._api, reader, group, function, to)

    def receive(
        self, queue: str, *, max_records: int = 100, wait: float = 0, lock: float | None = None
    ) -> list[QueueRecord]:
        """Locks records to this caller, who must `settle` them. `wait` is up to 20 seconds."""
        return _queue.receive(self._api, queue, max_records, wait, lock, None).records

    def settle(
        self,
        queue: str,
        *,
        accept: Receipts = (),
        release: Receipts = (),
        reject: Receipts = (),
        renew: Receipts = (),
        delay: float | None = None,
        lock: float | None = None,
        reason: str | None = None,
    ) -> Settled:
        """Finishes, releases, dead-letters or keeps received records, given as themselves or as receipts."""
        verdicts = {"accept": accept, "release": release, "reject": reject, "renew": renew}
        fields: dict[str, Any] = {
            verdict: [one if isinstance(one, str) else one.receipt for one in _listed(listed)]
            for verdict, listed in verdicts.items()
        }
        return _queue.settle(
            self._api, queue, reason, delay_ms=milliseconds(delay), lock_ms=milliseconds(lock), **fields
        )

    def work(
        self,
        queue: str,
        handler: Callable[[QueueRecord], object],
        *,
        until_end: bool = False,
        max_records: int = 10,
        lock: float | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        """Calls `handler` for each record, and keeps the locks meanwhile.

        A return accepts the record, `Reject` dead-letters it, and any other exception releases it for another try.
        """
        _check_positive(max_records)

        def handle(record: QueueRecord) -> None:
            # Its work has not been done, so it must not count as accepted.
            if isinstance(result := handler(record), CoroutineType):
                result.close()
                raise _queue.Unusable("an async handler needs AsyncClient")

        with following(stop) as stopping:
            _queue.work(self._api, queue, handle, max_records, lock, until_end, stopping)


def _listed(items: Iterable[Any]) -> list[Any]:
    if isinstance(items, str | bytes | Mapping | NewRecord | Record):
        raise refused(f"expected a list, not one {type(items).__name__}")
    return list(items)


def _check_positive(max_records: int) -> None:
    if max_records < 1:
        raise WadiError("invalid", "max_records must be at least 1")
