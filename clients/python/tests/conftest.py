import os

import pytest
from harness import Server, unique
from proxy import Proxy

from wadi_client import Client


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("WADI_", "AWS_")) and name != "WADI_BIN"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("dev"), "dev") as server:
        yield server


@pytest.fixture
def url(server):
    return f"http://{server.address}"


@pytest.fixture
def wadi(url):
    with Client(url) as client:
        yield client


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        yield proxy


@pytest.fixture
def topic(wadi):
    name = unique("topic")
    wadi.create_topic(name)
    return name


@pytest.fixture
def group():
    return unique("group")


@pytest.fixture
def values(wadi):
    return lambda topic, **options: [record.value for record in wadi.consume(topic, until_end=True, **options)]
