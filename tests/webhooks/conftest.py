"""Runs `wadi dev` against a webhook on loopback. Needs `WADI_BIN`."""

import base64
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import PATIENCE_SECONDS, Server, Wadi, clean_environment, wadi_command
from standardwebhooks import Webhook, WebhookVerificationError


def pytest_sessionstart():
    if not os.path.isfile(os.environ.get("WADI_BIN", "")):
        raise pytest.UsageError("set WADI_BIN to the wadi binary")
    os.environ["no_proxy"] = "127.0.0.1,localhost"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        hook = self.server
        body = self.rfile.read(int(self.headers["content-length"]))
        try:
            records = Webhook(hook.secret).verify(body, dict(self.headers))["records"]
        except WebhookVerificationError as error:
            hook.bad_signatures.append(error)
            status, reply = 401, None
        else:
            status, reply = hook.answer(records)
            if status == 200 and reply is None:
                hook.accepted.extend(records)
        text = b"" if reply is None else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass


class Hook(ThreadingHTTPServer):
    """Checks each signature with the Standard Webhooks library, and then asks `answer` for a status and a body."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/events"
        self.secret = "whsec_" + base64.b64encode(os.urandom(24)).decode()
        self.answer = lambda records: (200, None)
        self.accepted = []
        self.bad_signatures = []


class Dev:
    def __init__(self, directory):
        self.directory = directory
        self.server = Server(directory, "dev")
        self.http = Wadi(self.server)

    def restart(self):
        self.server.kill()
        self.server = Server(self.directory, "dev", port=self.server.port)

    def run(self, *args, stdin=None):
        command = wadi_command(*map(str, args), "--url", self.http.url)
        options = {"env": clean_environment(), "timeout": PATIENCE_SECONDS, "text": True}
        return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True, **options).stdout

    def records(self, topic):
        lines = self.run("consume", topic, "--until-end", "--output", "json").splitlines()
        return [json.loads(line) for line in lines]

    def status(self):
        return self.http.call("GET", "/v1/triggers/hook")


@pytest.fixture
def hook():
    with Hook() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
    assert server.bad_signatures == []


@pytest.fixture
def dev(tmp_path, hook):
    dev = Dev(tmp_path)
    yield dev
    dev.server.__exit__()
    assert hook.secret.removeprefix("whsec_") not in dev.server.log.read_text()
