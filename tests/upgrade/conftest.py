import socket
import subprocess
import sys

import pytest
import releases
from environment import point_at_stand_in
from harness import wait_until
from scratch import ROOT


@pytest.fixture(scope="session", autouse=True)
def stand_in(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    point_at_stand_in(port)
    log = tmp_path_factory.mktemp("stand-in") / "log"
    command = [sys.executable, ROOT / "infra/local/standin.py", "--port", str(port)]
    with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
        try:
            wait_until(lambda: "Running on" in log.read_text(), "the stand-in listens")
            yield
        finally:
            process.kill()


@pytest.fixture(scope="session")
def released():
    return releases.released()


@pytest.fixture(scope="session")
def upcoming():
    return releases.upcoming()
