"""Receiving and settling a queue's records, and the worker that does both."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ._api import Api, log, milliseconds, present
from ._errors import Reject, WadiError
from ._reading import END_CHECK_SECONDS, Pacer
from ._records import QueueRecord, read_record
from ._stop import Stop, Stopped

_REASON_BYTES = 1000


class Unusable(TypeError):
    """The handler itself is wrong, so the worker stops, and blames no record."""


class Received(NamedTuple):
    records: list[QueueRecord]
    lock: float
    more: bool
    pace: float


class Settled(NamedTuple):
    """The receipts that changed nothing: their records were `finished` already, or their locks were `lost`."""

    finished: list[str]
    lost: list[str]


def receive(api: Api, queue: str, max_records: int, wait: float, lock: float | None, stop: Stop | None) -> Received:
    body = present(max_records=max_records, wait_ms=milliseconds(wait), lock_ms=milliseconds(lock), format="base64")
    reply, pace = api.call("groups", "POST", ("queues", queue, "receive"), body, wait=wait, stop=stop)
    records = []
    for fields in reply["records"]:
        record = read_record(fields["topic"], fields["partition"], fields, QueueRecord)
        record.deliveries, record.receipt = fields["deliveries"], fields["receipt"]
        records.append(record)
    return Received(records, reply["lock_ms"] / 1000, reply.get("more", False), pace)


def settle(api: Api, queue: str, reason: str | None = None, within: float | None = None, **fields: Any) -> Settled:
    if reason is not None:
        reason = reason.encode(errors="replace")[:_REASON_BYTES].decode(errors="ignore")
    body = present(reason=reason, **fields)
    reply = api.call("groups", "POST", ("queues", queue, "settle"), body, effect="idempotent", within=within).body
    return Settled(reply["finished"], reply["lost"])


class _Locks:
    """The records of one receive. A thread renews their locks, and accepts those that are done meanwhile."""

    def __init__(self, api: Api, queue: str, received: Received, has_backoff: bool) -> None:
        self._api, self._queue, self._seconds, self._has_backoff = api, queue, received.lock, has_backoff
        self._held = {record.receipt for record in received.records}
        self._accepted: set[str] = set()
        self._lock, self._is_over = threading.Lock(), threading.Event()
        threading.Thread(target=self._renew, name="wadi-renewal", daemon=True).start()

    def holds(self, record: QueueRecord) -> bool:
        return record.receipt in self._held

    def accept(self, record: QueueRecord) -> None:
        with self._lock:
            self._held.discard(record.receipt)
            self._accepted.add(record.receipt)

    def fail(self, record: QueueRecord, verdict: str, reason: str) -> None:
        with self._lock:
            self._held.discard(record.receipt)
        fields: dict[str, Any] = {verdict: [record.receipt]}
        # With no wait, an outage downstream would use up the record's deliveries at once.
        if verdict == "release" and not self._has_backoff:
            fields["delay_ms"] = 1000 * 2 ** min(record.deliveries - 1, 5)
        settle(self._api, self._queue, reason, **fields)

    def _renew(self) -> None:
        while not self._is_over.wait(self._seconds / 4):
            with self._lock:
                accept, renew = list(self._accepted), list(self._held)
            try:
                lock_ms, within = milliseconds(self._seconds), self._seconds / 3
                settled = settle(self._api, self._queue, within=within, accept=accept, renew=renew, lock_ms=lock_ms)
            except WadiError as error:
                log.info("a renewal failed: %s", error)
                continue
            with self._lock:
                self._accepted.difference_update(accept)
                self._held.difference_update(settled.lost, settled.finished)

    def close(self) -> None:
        self._is_over.set()
        with self._lock:
            accept, release = list(self._accepted), list(self._held)
        if accept or release:
            delay_ms = 0 if release else None
            if lost := settle(self._api, self._queue, accept=accept, release=release, delay_ms=delay_ms).lost:
                log.warning(
                    "%d records of %s had lost their locks, and will be delivered again", len(lost), self._queue
                )


def work(
    api: Api,
    queue: str,
    handler: Callable[[QueueRecord], object],
    max_records: int,
    lock: float | None,
    until_end: bool,
    stop: Stop,
) -> None:
    def describe() -> Any:
        return api.call("groups", "GET", ("queues", queue), stop=stop).body

    try:
        pacer, described = Pacer(), describe()
        ends = {one["partition"]: one["end_offset"] for one in described["partitions"]}
        has_backoff = bool(described.get("backoff_ms"))
        while True:
            wait = pacer.rest(stop, END_CHECK_SECONDS if until_end else float("inf"))
            started = time.monotonic()
            received = receive(api, queue, max_records, wait, lock, stop)
            pacer.note(started, received.pace, bool(received.records), received.more)
            if received.records:
                _handle(_Locks(api, queue, received, has_backoff), received.records, handler, stop)
            # On a busy topic there is always more, so the end is also looked for once it has been passed.
            may_be_done = not received.more or any(one.offset >= ends.get(one.partition, 0) for one in received.records)
            if until_end and may_be_done and all(_is_past(one, ends) for one in describe()["partitions"]):
                return
    except Stopped:
        pass


def _is_past(partition: Any, ends: dict[int, int]) -> bool:
    return bool(partition["offset"] >= min(ends.get(partition["partition"], 0), partition["end_offset"]))


def _handle(locks: _Locks, records: list[QueueRecord], handler: Callable[[QueueRecord], object], stop: Stop) -> None:
    try:
        for record in filter(locks.holds, records):
            stop.sleep(0)
            try:
                handler(record)
            except (Stopped, Unusable):
                raise
            except Reject as error:
                locks.fail(record, "reject", str(error) or "rejected")
            except Exception as error:  # noqa: BLE001 - it fails only its record
                log.exception("the handler failed on %s/%d at %d", record.topic, record.partition, record.offset)
                locks.fail(record, "release", f"{type(error).__name__}: {error}")
            else:
                locks.accept(record)
    finally:
        locks.close()
