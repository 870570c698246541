"""The batching producer.

One request is on its way at a time, and is repeated under one idempotency key. That keeps order, and writes once.
"""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from ._api import Api, log, random_id
from ._errors import WadiError, refused
from ._records import Headers, Key, Placement, Record, write_body, write_record

# Half of a request's limit. No record is so short that this many bytes pass the limits on records or headers.
BATCH_BYTES = 2 * 1024 * 1024
_LINGER_AT_PACE_ZERO = 0.1
# What a record takes in memory beside its encoding.
_RECORD_OVERHEAD = 64
_FAULTS_OF_A_RECORD = ("invalid", "malformed", "too_large", "unknown_partition", "wrong_partition", "key_refused")


class _Batch:
    def __init__(self) -> None:
        self.started = time.monotonic()
        self.topics: list[str] = []
        self.records: list[bytes] = []
        self.size = 0
        self.is_urgent = False
        self.is_done = False
        self.outcomes: dict[int, dict[str, int] | WadiError] = {}
        self.callbacks: list[Callable[[], object]] = []


class Delivery:
    """One record's fate."""

    __slots__ = ("_batch", "_index", "_producer")

    def __init__(self, producer: Producer, batch: _Batch, index: int) -> None:
        self._producer, self._batch, self._index = producer, batch, index

    def done(self) -> bool:
        return self._batch.is_done

    def result(self, timeout: float | None = None) -> Placement:
        """Sends the record now if it is waiting. Gives its partition and offset, or raises its error."""
        self._producer._wait_for(self._batch, timeout)
        outcome = self._batch.outcomes.get(self._index)
        if isinstance(outcome, WadiError):
            raise outcome.with_traceback(None)
        if outcome is None:
            raise WadiError("invalid", "the record is written, but its producer was made with offsets=False")
        return Placement(self._batch.topics[self._index], outcome["partition"], outcome["offset"])


class Producer:
    """Batches records, for any number of threads. Make one with `Client.producer`."""

    def __init__(self, api: Api, linger: float | None, buffer_bytes: int, offsets: bool) -> None:
        self._api, self._linger, self._buffer_bytes = api, linger, buffer_bytes
        self._query = {"offsets": "true"} if offsets else None
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._waiting: deque[_Batch] = deque()
        self._newest: _Batch | None = None
        self._buffered = 0
        self._next_send = 0.0
        self._is_closed = False
        self._pid = os.getpid()
        self._failures = 0
        self._failure: WadiError | None = None
        self._reported: WadiError | None = None
        # Set once retries have run out, until the caller has been told. Nothing is written past the gap before then.
        self._halted: WadiError | None = None
        threading.Thread(target=self._run, name="wadi-producer", daemon=True).start()
        atexit.register(self.close)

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
    ) -> Delivery:
        """Adds a record to the next request. It waits only while the buffer is full."""
        record = stamped(topic, value, key, headers, partition, partition_key, timestamp)
        while (delivery := self._offer(topic, record)) is None:
            self._wait_for_room(len(record))
        return delivery

    def flush(self, timeout: float | None = None) -> None:
        """Waits for every record sent so far. Raises if any has failed since the last flush."""
        known = self._reported
        self._drain(timeout)
        self._report(known)

    def _drain(self, timeout: float | None = None) -> None:
        if self._newest and os.getpid() == self._pid:
            self._wait_for(self._newest, timeout)

    def _report(self, known: WadiError | None) -> None:
        """Flushes that overlap wait for the same records, so each raises any report that is newer than its start."""
        with self._lock:
            if first := self._failure:
                detail = f"{self._failures} of the producer's records failed, such as: {first.detail}"
                facts = {**first.facts, "failed": self._failures}
                self._reported = WadiError(first.code, detail, first.retriable, first.written, facts)
            self._failure, self._failures, self._halted = None, 0, None
            if self._reported and self._reported is not known:
                raise self._reported

    def close(self) -> None:
        """Flushes, and takes no more records."""
        atexit.unregister(self.close)
        if os.getpid() != self._pid:
            return
        with self._lock:
            self._is_closed = True
            self._changed.notify_all()
        self.flush()

    def __enter__(self) -> Producer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _has_room(self, size: int) -> bool:
        return not self._buffered or self._buffered + size + _RECORD_OVERHEAD <= self._buffer_bytes

    def _offer(self, topic: str, record: bytes) -> Delivery | None:
        if os.getpid() != self._pid:
            raise refused("a producer's thread does not survive a fork; make one in each process")
        size = len(record) + _RECORD_OVERHEAD
        with self._lock:
            if self._is_closed:
                raise refused("the producer is closed")
            if self._halted:
                halted, self._halted = self._halted, None
                raise _behind(halted)
            if not self._has_room(len(record)):
                return None
            if not self._waiting or self._waiting[-1].size + size > BATCH_BYTES:
                self._newest = _Batch()
                self._waiting.append(self._newest)
                self._changed.notify_all()
            batch = self._waiting[-1]
            batch.topics.append(topic)
            batch.records.append(record)
            batch.size += size
            self._buffered += size
            return Delivery(self, batch, len(batch.records) - 1)

    def _wait_for_room(self, size: int) -> None:
        with self._lock:
            while not self._has_room(size):
                if self._waiting:
                    self._hurry(self._waiting[0])
                self._changed.wait()

    def _hurry(self, batch: _Batch) -> None:
        if not batch.is_urgent:
            batch.is_urgent = True
            self._changed.notify_all()

    def _wait_for(self, batch: _Batch, timeout: float | None) -> None:
        if not batch.is_done:
            with self._lock:
                self._hurry(batch)
                if not self._changed.wait_for(lambda: batch.is_done, timeout):
                    raise TimeoutError("the records are still on their way")

    def _when_done(self, batch: _Batch, callback: Callable[[], object]) -> None:
        with self._lock:
            if batch.is_done:
                callback()
            else:
                batch.callbacks.append(callback)
                self._hurry(batch)

    def _next_batch(self) -> _Batch | None:
        with self._lock:
            while self._waiting or not self._is_closed:
                rest = None
                if self._waiting:
                    batch = self._waiting[0]
                    due = self._next_send if self._linger is None else batch.started + self._linger
                    rest = due - time.monotonic()
                    if rest <= 0 or batch.is_urgent or len(self._waiting) > 1 or self._is_closed:
                        return self._waiting.popleft()
                self._changed.wait(rest)
            return None

    def _run(self) -> None:
        while batch := self._next_batch():
            parts = [list(range(len(batch.records)))]
            try:
                while parts:
                    parts[-1:] = reversed(self._write(batch, parts[-1]))
            except Exception as error:  # noqa: BLE001 - the deliveries carry it
                cause = error if isinstance(error, WadiError) else WadiError("internal", repr(error), written="maybe")
                self._halt(batch, parts, cause)
            self._finish(batch)

    def _write(self, batch: _Batch, part: list[int]) -> list[list[int]]:
        """Writes some of a batch's records. If they are refused, gives smaller parts to try in order."""
        started, body = time.monotonic(), write_body([batch.records[index] for index in part])
        try:
            reply = self._api.call(
                "produce",
                "POST",
                ("records",),
                body,
                effect="idempotent",
                query=self._query,
                idempotency_key=random_id(),
            )
        except WadiError as error:
            if error.retriable or error.written == "maybe":
                raise
            return self._narrow(batch, part, error)
        self._next_send = started + (reply.pace or _LINGER_AT_PACE_ZERO)
        batch.outcomes.update(zip(part, reply.body.get("records", ())))
        return []

    def _narrow(self, batch: _Batch, part: list[int], error: WadiError) -> list[list[int]]:
        by_topic: dict[str, list[int]] = {}
        for index in part:
            by_topic.setdefault(batch.topics[index], []).append(index)
        if len(by_topic) > 1:
            return list(by_topic.values())
        if len(part) == 1 or error.code not in _FAULTS_OF_A_RECORD:
            self._fail(batch, part, error)
            return []
        if (culprit := error.facts.get("record", -1)) in range(len(part)):
            self._fail(batch, [part.pop(culprit)], error)
        # Halves keep the bytes sent near n log n, even if every record is bad.
        return [half for half in (part[: len(part) // 2], part[len(part) // 2 :]) if half]

    def _fail(self, batch: _Batch, part: list[int], error: WadiError) -> None:
        log.warning("%d records were not delivered: %s", len(part), error)
        batch.outcomes.update(dict.fromkeys(part, error))
        with self._lock:
            self._failures += len(part)
            if self._failure is None or error.written == "maybe":
                self._failure = error

    def _halt(self, batch: _Batch, parts: list[list[int]], error: WadiError) -> None:
        with self._lock:
            self._halted = error
            self._fail(batch, parts.pop(), error)
            for part in parts:
                self._fail(batch, part, _behind(error))
            while self._waiting:
                later = self._waiting.popleft()
                self._fail(later, list(range(len(later.records))), _behind(error))
                self._finish(later)
            self._finish(batch)

    def _finish(self, batch: _Batch) -> None:
        with self._lock:
            self._buffered -= batch.size
            batch.records, batch.size, batch.is_done = [], 0, True
            while batch.callbacks:
                batch.callbacks.pop()()
            self._changed.notify_all()


def stamped(
    topic: str,
    value: Any,
    key: Key,
    headers: Headers | None,
    partition: int | None,
    partition_key: str | None,
    timestamp: int | None,
) -> bytes:
    """A record with the time of its `send`, since it may arrive a pace later."""
    if timestamp is None and not isinstance(value, Record):
        timestamp = time.time_ns() // 1_000_000
    return write_record(topic, value, key, headers, partition, partition_key, timestamp)


def _behind(error: WadiError) -> WadiError:
    return WadiError(error.code, f"not sent, since an earlier record failed: {error.detail}", error.retriable, "no")
