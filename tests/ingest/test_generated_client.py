"""A client that `openapi-python-client` makes from the document in the checkout."""

import importlib
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import PATIENCE_SECONDS, Record, unique

HTTP = Path(__file__).parents[2] / "crates/server/http"
RECORDS = [Record(b"ann", b'{"total": 12}', (("via", b"web"),)), Record(b"bob", b"\xff")]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    directory = tmp_path_factory.mktemp("client")
    command = ["openapi-python-client", "generate", "--fail-on-warning", "--meta", "none", "--output-path", "generated"]
    command += ["--path", HTTP / "openapi.json", "--config", HTTP / "openapi-python-client.yaml"]
    with pytest.MonkeyPatch.context() as patch:
        # The generator runs ruff, which is installed beside it.
        patch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
        subprocess.run(command, cwd=directory, check=True)
        patch.syspath_prepend(directory)
        yield importlib.import_module("generated.models")


@pytest.fixture
def call(models, wadi):
    def call(operation, *path, **arguments):
        reply = importlib.import_module(f"generated.api.{operation}").sync_detailed(*path, client=client, **arguments)
        assert reply.status_code in (200, 201), reply.content
        return reply.parsed

    generated = importlib.import_module("generated")
    with generated.Client(
        wadi.url, headers={"Authorization": wadi.headers["Authorization"]}, timeout=PATIENCE_SECONDS
    ) as client:
        yield call


@pytest.fixture
def filled(wadi, topic):
    wadi.write(topic, RECORDS)
    return topic


def assert_are_the_records(records):
    first, second = records
    assert (first.offset, first.key, first.value) == (0, "ann", {"total": 12})
    assert [(header.key, header.value) for header in first.headers] == [("via", "web")]
    assert (second.offset, second.key, second.value_base64) == (1, "bob", "/w==")
    # This is where a generated model puts the fields that it does not know.
    assert first.additional_properties == second.additional_properties == {}


def test_it_fetches(call, models, filled):
    assert_are_the_records(call("fetch.fetch_partition", filled, 0).records)
    wanted = [models.FetchRequestPartitionsItem(filled, partition) for partition in (0, 7)]
    found, missing = call("fetch.fetch", body=models.FetchRequest(wanted)).partitions
    assert_are_the_records(found.records)
    assert (found.next_offset, found.additional_properties) == (2, {})
    assert missing.error.code == "unknown_partition"


def test_it_polls(call, models, filled):
    [partition] = call("groups.poll", unique("group"), body=models.Poll([filled])).partitions
    assert_are_the_records(partition.records)


def test_it_receives_and_settles(call, models, filled):
    queue = unique("queue")
    call("groups.put_queue", queue, body=models.QueueSettings(filled))
    records = call("groups.receive", queue, body=models.Receive(max_records=10)).records
    assert_are_the_records(records)
    assert [(record.topic, record.partition, record.deliveries) for record in records] == [(filled, 0, 1)] * 2
    settled = call("groups.settle", queue, body=models.Settle(accept=[record.receipt for record in records]))
    assert (settled.lost, settled.finished) == ([], [])


def test_it_writes_json_and_ndjson_and_ingests(call, models, wadi, topic):
    request = models.ProduceRequest([models.NewRecord(value=1), models.NewRecord(value_text="two")])
    lines = importlib.import_module("generated.types").File(io.BytesIO(b"3\n4\n"))
    replies = [
        call("produce.produce_to_topic", topic, body=request, offsets=True),
        call("produce.produce_to_topic", topic, body=lines, offsets=True),
        call("produce.ingest", topic, body=[5, 6], offsets=True),
    ]
    assert [placement.offset for reply in replies for placement in reply.records] == list(range(6))
    assert wadi.values(topic) == [b"1", b"two", b"3", b"4", b"5", b"6"]
