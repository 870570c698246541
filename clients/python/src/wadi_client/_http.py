"""One HTTP exchange, over connections that are kept open."""

from __future__ import annotations

import http.client
import os
import selectors
import socket
import ssl
import time
import weakref
from contextlib import suppress
from functools import cache
from typing import NamedTuple
from urllib.parse import urlsplit

from ._errors import WadiError
from ._stop import Stop, Stopped

# `wadi dev` closes a connection after 30 idle seconds, and a frozen Lambda function sees no sign of a close.
_IDLE_SECONDS = 20
_CONNECT_SECONDS = 10

_Idle = dict[tuple[int, str, str], list[tuple[http.client.HTTPConnection, float]]]


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _is_closed(connected: socket.socket) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(connected, selectors.EVENT_READ)
        return bool(selector.select(0))


def _close_all(idle: _Idle) -> None:
    while idle:
        for connection, _ in idle.popitem()[1]:
            connection.close()


class Pool:
    def __init__(self) -> None:
        self._idle: _Idle = {}
        weakref.finalize(self, _close_all, self._idle).atexit = False

    def close(self) -> None:
        _close_all(self._idle)

    def exchange(
        self, method: str, url: str, headers: dict[str, str], body: bytes | None, timeout: float, stop: Stop
    ) -> Response:
        scheme, host, path, query, _ = urlsplit(url)
        # A forked process must not share its parent's connections.
        place = (os.getpid(), scheme, host)
        try:
            connection = self._take(place) or self._connect(scheme, host, timeout)
        except OSError as error:
            raise WadiError("unavailable", f"cannot reach {scheme}://{host}: {error}", True, "no") from error
        try:
            stop.socket = connection.sock
            stop.sleep(0)
            connection.sock.settimeout(timeout)
            # A server can refuse a request, and close, before it has read the body. Its reply then says why.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, f"{path}?{query}" if query else path, body, headers)
            reply = connection.getresponse()
            response = Response(reply.status, reply.headers, reply.read())
        except BaseException as error:
            connection.close()
            if not isinstance(error, OSError | http.client.HTTPException):
                raise
            if stop.is_set():
                raise Stopped from None
            raise WadiError("unavailable", f"no reply from {scheme}://{host}: {error!r}", True, "maybe") from error
        finally:
            stop.socket = None
        if reply.will_close or stop.is_set():
            connection.close()
        else:
            self._idle.setdefault(place, []).append((connection, time.time()))
        return response

    def _take(self, place: tuple[int, str, str]) -> http.client.HTTPConnection | None:
        while True:
            try:
                connection, since = self._idle[place].pop()
            except LookupError:
                return None
            if time.time() - since < _IDLE_SECONDS and not _is_closed(connection.sock):
                return connection
            connection.close()

    def _connect(self, scheme: str, host: str, timeout: float) -> http.client.HTTPConnection:
        timeout = min(timeout, _CONNECT_SECONDS)
        connection = (
            http.client.HTTPSConnection(host, timeout=timeout, context=_tls())
            if scheme == "https"
            else http.client.HTTPConnection(host, timeout=timeout)
        )
        connection.connect()
        return connection
