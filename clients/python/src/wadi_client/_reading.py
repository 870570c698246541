"""What the readers share: where they start, when they look, and how they bear a failing partition."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, Protocol

from ._api import Api, backoff, log
from ._errors import WadiError, from_problem
from ._records import Record, checked_name
from ._stop import Stop

Start = Literal["earliest", "latest"] | datetime | Mapping[str, int]
TopicPartition = tuple[str, int]

LONG_POLL_SECONDS = 20.0
# How often a reader that has done its share looks whether the others have.
END_CHECK_SECONDS = 0.25


class Source(Protocol):
    """A reader, in steps that the blocking and the asyncio loops both drive."""

    stop: Stop

    def take(self) -> Record | None:
        """Counts the last record as finished, and gives the next one in memory. It never waits."""

    def put_back(self) -> None:
        """Counts the last record as unfinished, so that it comes again."""

    def fill(self, patience: float) -> bool:
        """Looks for records, waiting for at most about `patience` seconds. False means the end."""

    def commit(self) -> None: ...

    def close(self) -> None: ...


def topic_names(topics: str | Iterable[str]) -> list[str]:
    names = [checked_name(name) for name in dict.fromkeys([topics] if isinstance(topics, str) else topics)]
    if not names:
        raise WadiError("invalid", "there is no topic to read")
    return names


def start_json(start: Start) -> str | dict[str, int]:
    if isinstance(start, datetime):
        return {"timestamp": round(start.timestamp() * 1000)}
    if isinstance(start, Mapping) and list(start) in (["offset"], ["timestamp"]):
        return dict(start)
    if isinstance(start, str) and start in ("earliest", "latest"):
        return start
    choices = '"earliest", "latest", a datetime, {"offset": N} or {"timestamp": MS}'
    raise WadiError("invalid", f"start is {choices}, not {start!r}")


class Pacer:
    """When a reader that has reached the end looks again."""

    def __init__(self) -> None:
        self.pace: float | None = None
        self._next_look = self._last_news = time.monotonic()

    def note(self, started: float, pace: float, has_news: bool, has_backlog: bool) -> None:
        if has_news or has_backlog:
            self._last_news = started
        rest = 0 if has_backlog or not pace else max(pace, min((started - self._last_news) / 10, 10))
        self.pace, self._next_look = pace, started + rest

    def rest(self, stop: Stop, patience: float) -> float:
        """Sleeps until the next look, and gives how long the server should hold that."""
        stop.sleep(min(self._next_look - time.monotonic(), patience))
        return max(min(LONG_POLL_SECONDS, patience), 0) if self.pace == 0 else 0


class Faults:
    """A partition's error waits until the records that came with it are handed out."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._error: WadiError | None = None
        self._since, self._count = 0.0, 0

    def note(self, failed: list[Any]) -> None:
        errors = [
            from_problem({"topic": one["topic"], "partition": one["partition"], **one["error"]}) for one in failed
        ]
        self._error = min(errors, key=lambda error: error.retriable, default=None)
        if not self._count:
            self._since = time.monotonic()
        self._count = self._count + 1 if errors else 0

    def check(self, stop: Stop) -> None:
        error, self._error = self._error, None
        if error:
            if not error.retriable or time.monotonic() - self._since > self._api.retry_for:
                raise error
            stop.sleep(backoff(self._count, error))


def warn_expired(topic: str, partition: int, offset: int, next_offset: int) -> None:
    log.warning(
        "offsets %d to %d of %s/%d were deleted before they were read", offset, next_offset - 1, topic, partition
    )
