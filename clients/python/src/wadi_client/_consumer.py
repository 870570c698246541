"""The loop over a reader's records."""

from __future__ import annotations

import time
import weakref
from collections.abc import Generator

from ._reading import Source
from ._records import Record
from ._stop import Stopped


def refill(source: Source, timeout: float | None) -> Record | None:
    """Waits for the next record. None means that the loop is over."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    try:
        while source.fill(deadline - time.monotonic()):
            if record := source.take():
                return record
            if time.monotonic() >= deadline:
                break
    except Stopped:
        pass
    return None


class Consumer:
    """Records to loop over, from one thread. Make one with `Client.consume`.

    A record is finished when the loop asks for the next one. The consumer closes when its loop ends in any way, or,
    inside `with`, when that block does.
    """

    def __init__(self, source: Source, timeout: float | None) -> None:
        self._source, self._timeout, self._is_managed = source, timeout, False
        self._has_looped = False
        # This also runs if the consumer is dropped, or is still open when the program ends.
        weakref.finalize(self, source.close)

    def __iter__(self) -> Generator[Record, None, None]:
        self._begin_loop()
        try:
            while record := self._source.take() or self._wait():
                yield record
        finally:
            if not self._is_managed:
                self.close()

    def __next__(self) -> Record:
        if record := self._source.take() or self._wait():
            return record
        if not self._is_managed:
            self.close()
        raise StopIteration

    def _begin_loop(self) -> None:
        # An earlier loop may have been left by an exception, halfway through a record.
        if self._has_looped:
            self._source.put_back()
        self._has_looped = True

    def _wait(self) -> Record | None:
        return None if self._source.stop.is_set() else refill(self._source, self._timeout)

    def commit(self) -> None:
        """Counts the record in hand as finished, and commits now. Call it before a `break`."""
        self._source.commit()

    def stop(self) -> None:
        """Ends the loop after the record in hand. Another thread or a signal handler may call it."""
        self._source.stop.set()

    def close(self) -> None:
        """Commits what is finished, and leaves the group."""
        self._source.close()

    def __enter__(self) -> Consumer:
        self._is_managed = True
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
