"""Reading topics without a group."""

from __future__ import annotations

import time
from collections import deque
from typing import Any

from ._api import Api, log, milliseconds, present
from ._errors import WadiError
from ._reading import Faults, Pacer, Start, TopicPartition, start_json
from ._records import Record, read_record
from ._stop import Stop

_FETCH_PARTITIONS = 1000
# How often it looks whether a topic has grown.
REFRESH_SECONDS = 30.0


class Reader:
    def __init__(
        self,
        api: Api,
        topics: list[str],
        start: Start,
        until_end: bool,
        partitions: list[int] | None,
        max_records: int | None,
    ) -> None:
        self.stop = Stop()
        self._api, self._topics, self._start = api, topics, start_json(start)
        self._until_end, self._only, self._max_records = until_end, partitions, max_records
        self._ids: dict[str, str] = {}
        self._positions: dict[TopicPartition, dict[str, Any]] = {}
        self._ends: dict[TopicPartition, int] = {}
        self._records: deque[Record] = deque()
        self._refresh_at = 0.0
        self._pacer, self._faults = Pacer(), Faults(api)

    def take(self) -> Record | None:
        return self._records.popleft() if self._records and not self.stop.is_set() else None

    def put_back(self) -> None:
        """With no group nothing is committed, so a new loop just goes on."""

    def commit(self) -> None:
        raise WadiError("invalid", "only a consumer with a group can commit")

    def close(self) -> None:
        self.stop.set()

    def fill(self, patience: float) -> bool:
        self._faults.check(self.stop)
        if time.monotonic() >= self._refresh_at:
            for topic in self._topics:
                self._refresh(topic)
            self._refresh_at = float("inf") if self._until_end else time.monotonic() + REFRESH_SECONDS
        wanted = [{"topic": key[0], "partition": key[1], **at} for key, at in self._positions.items()]
        if not wanted:
            return False
        wait = 0 if self._until_end else self._pacer.rest(self.stop, min(patience, REFRESH_SECONDS))
        if len(wanted) > _FETCH_PARTITIONS:
            # A long poll of some partitions keeps the others waiting.
            wait = min(wait, 0.25)
        started, paces, has_backlog = time.monotonic(), [], False
        failed: list[Any] = []
        while wanted and not self._records:
            asked, wanted = wanted[:_FETCH_PARTITIONS], wanted[_FETCH_PARTITIONS:]
            body = present(partitions=asked, format="base64", wait_ms=milliseconds(wait), max_records=self._max_records)
            reply = self._api.call("fetch", "POST", ("fetch",), body, wait=wait, stop=self.stop)
            paces.append(reply.pace)
            for fetched in reply.body["partitions"]:
                has_backlog |= self._accept(fetched, failed)
        self._faults.note(failed)
        self._pacer.note(started, min(paces), bool(self._records), has_backlog or bool(wanted))
        return True

    def _refresh(self, topic: str) -> None:
        described = self._api.call("fetch", "GET", ("topics", topic, "offsets"), stop=self.stop).body
        known = self._ids.get(topic)
        if known not in (None, described["id"]):
            log.warning("the topic %s was made anew, and is read from its start", topic)
            self._positions = {key: at for key, at in self._positions.items() if key[0] != topic}
        elif known and self._until_end:
            return
        self._ids[topic] = described["id"]
        ends = {bounds["partition"]: bounds["end_offset"] for bounds in described["partitions"]}
        start = "earliest" if known else self._start
        for partition in ends if self._only is None else self._only:
            if partition not in ends:
                raise WadiError("unknown_partition", f"the topic {topic!r} has no partition {partition}")
            at = start if isinstance(start, dict) else {"offset": ends[partition] if start == "latest" else start}
            self._positions.setdefault((topic, partition), at)
            if self._until_end:
                self._ends[topic, partition] = ends[partition]

    def _accept(self, fetched: Any, failed: list[Any]) -> bool:
        """Takes in one partition's reply, and says whether it has more."""
        key = topic, partition = fetched["topic"], fetched["partition"]
        error = fetched.get("error", {})
        if fetched.get("topic_id", self._ids[topic]) != self._ids[topic] or error.get("code") == "unknown_partition":
            self._refresh_at = 0
            return True
        # Moved to the back, so that all get turns when one fetch cannot name them all.
        self._positions[key] = self._positions.pop(key)
        if error:
            failed.append(fetched)
            return True
        end = self._ends.get(key, fetched["end_offset"])
        self._records.extend([read_record(topic, partition, one) for one in fetched["records"] if one["offset"] < end])
        self._positions[key] = {"offset": fetched["next_offset"]}
        has_more: bool = fetched["next_offset"] < end
        if self._until_end and not has_more:
            del self._positions[key]
        return has_more
