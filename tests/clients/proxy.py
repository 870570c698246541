"""An HTTP proxy on loopback that counts requests, and loses or delays some."""

import contextlib
import enum
import http.client
import random
import re
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WRITES = r"POST /v1/(records|appends|topics/[^/]+/records)"
READS = r"POST /v1/(fetch|groups/[^/]+/poll|queues/[^/]+/receive)|GET /v1/topics/[^/]+/partitions/"
LATE_SECONDS = 0.3


class Fault(enum.Enum):
    LOST_REQUEST = "the connection is closed, and the server never hears of it"
    LOST_REPLY = "the server does the work, and the connection is closed"
    CUT_REPLY = "the connection is closed halfway through the reply's body"
    LATE_REQUEST = "the connection is closed, and the server gets the request after the client's next ones"
    CRASH = "the server does the work, and the reply is Lambda's 502"
    THROTTLE = "the server never hears of it, and the reply is Lambda's 429"


@dataclass(frozen=True)
class Request:
    line: str
    headers: dict[str, str]
    body: bytes
    time: float


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # Either end may have been killed. The other then sees a closed connection.
        with contextlib.suppress(OSError, http.client.HTTPException):
            super().handle()

    def relay(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(f"{self.command} {self.path}", headers, body, time.monotonic())
        match fault := self.server.admit(request):
            case Fault.LOST_REQUEST:
                self.close_connection = True
            case Fault.LATE_REQUEST:
                self.server.forward_late(request)
                self.close_connection = True
            case Fault.THROTTLE:
                self.answer(429, [], b'{"Message":"Rate Exceeded."}')
            case Fault.CRASH:
                self.server.forward(request)
                self.answer(502, [], b"Internal Server Error")
            case Fault.LOST_REPLY:
                self.server.forward(request)
                self.close_connection = True
            case _:
                self.answer(*self.server.forward(request), is_cut=fault is Fault.CUT_REPLY)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def answer(self, status, headers, body, is_cut=False):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if is_cut else body)
        self.close_connection |= is_cut


class Proxy(ThreadingHTTPServer):
    """It keeps the `Host` header, so discovery leads back here. `fault` picks each request's fate."""

    request_queue_size = 64

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda request: None
        self.requests = []
        self.faults = []
        self._port = port
        self._late = []
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def spoil(self, pattern, faults):
        """Gives the matching requests these fates in turn, and lets the rest through."""
        fates = iter(faults)
        self.fault = lambda request: next(fates, None) if re.match(pattern, request.line) else None

    def storm(self, pattern="", seed=1):
        """Spoils up to half of the matching requests, with every kind of fault in turn."""

        def fates(noise):
            while True:
                for fault in noise.sample(list(Fault), len(Fault)):
                    yield fault
                    yield from [None] * noise.randint(1, 2)

        self.spoil(pattern, fates(random.Random(seed)))

    def calm(self):
        """Ends the faults, and waits for the late requests."""
        self.fault = lambda request: None
        for timer in self._late:
            timer.join()

    def matching(self, pattern):
        return [request for request in self.requests if re.match(pattern, request.line)]

    def admit(self, request):
        with self._lock:
            self.requests.append(request)
            if fault := self.fault(request):
                self.faults.append(fault)
            return fault

    def forward(self, request):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request(*request.line.split(), request.body, request.headers)
            reply = connection.getresponse()
            return reply.status, reply.getheaders(), reply.read()

    def forward_late(self, request):
        def forward():
            with contextlib.suppress(OSError, http.client.HTTPException):
                self.forward(request)

        timer = threading.Timer(LATE_SECONDS, forward)
        timer.start()
        self._late.append(timer)
