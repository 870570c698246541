"""Runs other people's senders against `wadi dev`, with keys checked. Needs `WADI_BIN`, and `npm ci` in this folder."""

import os

import pytest
from harness import Server, Wadi

ADMIN_KEY = "an-admin-key-for-the-ingest-tests"


def pytest_sessionstart():
    if not os.path.isfile(os.environ.get("WADI_BIN", "")):
        raise pytest.UsageError("set WADI_BIN to the wadi binary")
    os.environ["no_proxy"] = "127.0.0.1,localhost"
    # One of these could name a real collector.
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("dev"), "dev", "--verbose", "--admin-key", ADMIN_KEY) as server:
        yield server


@pytest.fixture(scope="session")
def wadi(server):
    return Wadi(server, ADMIN_KEY)


@pytest.fixture
def topic(wadi):
    return wadi.new_topic()


@pytest.fixture
def key(wadi, topic):
    return wadi.new_key(f"produce:{topic}")
