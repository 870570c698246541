"""Ending a wait from another thread."""

from __future__ import annotations

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar


class Stopped(Exception):
    """A wait was cut short."""


class Stop(threading.Event):
    """An event that also breaks off the request that is being made under it."""

    socket: socket.socket | None = None

    def set(self) -> None:
        super().set()
        if connected := self.socket:
            with suppress(OSError):
                # An SSLSocket's own method would drop its TLS state under the thread that is reading.
                socket.socket.shutdown(connected, socket.SHUT_RDWR)

    def sleep(self, seconds: float) -> None:
        if self.wait(max(seconds, 0)):
            raise Stopped


# What ends a call that was given no Stop of its own. An asyncio task's cancellation arrives this way.
ambient: ContextVar[Stop | None] = ContextVar("wadi_stop", default=None)


@contextmanager
def following(event: threading.Event | None) -> Iterator[Stop]:
    """A Stop that is set soon after `event` is."""
    stop = Stop()

    def watch(event: threading.Event) -> None:
        while not stop.is_set():
            if event.wait(0.1):
                stop.set()

    if event:
        threading.Thread(target=watch, args=[event], name="wadi-stop", daemon=True).start()
    try:
        yield stop
    finally:
        stop.set()
