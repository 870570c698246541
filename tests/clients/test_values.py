"""What one client writes, every client reads back as it was sent."""

import json
import queue
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from harness import PATIENCE_SECONDS

VALUES = [
    {"total": 12, "price": 0.1, "tags": ["a", None, True], "nested": {"": {}}},
    'text with "quotes", \\, \n, \0, \u2028 and ünïcödé 🌵',
    '{"looks": "like JSON"}',
    "12",
    "",
    b'{"looks": "like JSON"}',
    b"12",
    b"null",
    b"plain bytes",
    b"\xef\xbb\xbfafter a byte order mark",
    bytes(range(256)),
    b"",
    None,
    0,
    False,
    9_223_372_036_854_775_807,
    {"id": 1_234_567_890_123_456_789, "ids": [-9_007_199_254_740_993], "text": "1234567890123456789"},
    {"__proto__": {"admin": True}},
]
KEYS = [None, "", "ann", "ünï 🌵", "\ufeffann", b"\xff\x00\xfe"]
HEADERS = [{}, {"trace": "abc", "empty": "", "none": None}, {"binary": b"\x80\x00", "ünï": "🌵", "__proto__": "x"}]
RECORDS = [
    {"value": value, "key": KEYS[n % len(KEYS)], "headers": HEADERS[n % len(HEADERS)]} for n, value in enumerate(VALUES)
]


def assert_as_sent(records):
    # A client may label bytes with a content type. Comparing the texts tells 0 from False, and 12 from 12.0.
    for record in records:
        record["headers"].pop("content-type", None)
    assert [repr({name: record[name] for name in RECORDS[0]}) for record in records] == list(map(repr, RECORDS))


@pytest.mark.parametrize("command", ["send", "produce"])
def test_every_client_reads_what_this_one_writes(client, clients, dev, command):
    topic = dev.new_topic()
    client.run(command, *RECORDS, topic=topic)
    for reader in [one.start("consume", topic=topic, until_end=True) for one in clients]:
        assert_as_sent(reader.finish().all("done"))
    for value, stored in zip(VALUES, dev.values(topic), strict=True):
        assert (stored if value is None or isinstance(value, bytes) else json.loads(stored)) == value


def test_groups_queues_and_transforms_keep_values_too(client, clients, dev):
    topic, copy = dev.new_topic(), dev.new_topic()
    clients[0].run("send", *RECORDS, topic=topic)
    assert_as_sent(client.run("consume", topic=topic, group="readers", until_end=True).all("done"))
    assert_as_sent(client.run("work", queue=dev.new_queue(topic), until_end=True).all("done"))
    client.run("transform", topic=topic, to=[copy], group="copiers", until_end=True)
    assert repr(clients[-1].run("consume", topic=copy, until_end=True).values()) == repr(VALUES)


def test_a_key_goes_to_the_same_partition_from_every_client(clients, dev):
    topic, records = dev.new_topic(partitions=16), [{"value": 1, "key": key} for key in KEYS[1:]]
    runs = [client.run(command, *records, topic=topic) for client in clients for command in ["send", "produce"]]
    (partitions,) = {tuple(partition for partition, _ in run.all("placed")) for run in runs}
    assert len(set(partitions)) > 1


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            self.server.deliveries.put({"body": body, "headers": dict(self.headers)})
            self.send_response_only(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.deliveries = queue.Queue()
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def test_a_webhook_is_verified_and_gives_the_records_as_sent(client, dev, webhook):
    topic, url = dev.new_topic(), f"http://127.0.0.1:{webhook.server_port}/"
    client.run("produce", *RECORDS, topic=topic)
    (secret,) = client.run("create_trigger", trigger="hook", topic=topic, url=url).all("secret")
    delivery = webhook.deliveries.get(timeout=PATIENCE_SECONDS) | {"secret": secret}
    headers = delivery["headers"]
    changes = [
        {"body": delivery["body"].replace(b"ann", b"bob")},
        {"secret": "whsec_" + "A" * 32},
        {"headers": headers | {"webhook-id": "another"}},
        {"headers": headers | {"webhook-timestamp": str(int(headers["webhook-timestamp"]) + 1)}},
        {"headers": {name: value for name, value in headers.items() if name != "webhook-signature"}},
    ]
    run = client.run("verify", delivery, *(delivery | change for change in changes))
    (records,) = run.all("verified")
    assert_as_sent(records)
    assert [error["code"] for error in run.all("refused")] == ["unauthenticated"] * len(changes)


def test_the_first_examples_run_as_written(installed, dev):
    def output(language, *command):
        options = {"cwd": installed / language / "plain", "text": True, "timeout": PATIENCE_SECONDS}
        return subprocess.check_output([*command, dev.url], **options).splitlines()

    assert output("python", "venv/bin/python", "example.py") == ["0 0 ann {'total': 12}", "0 1 bob {'total': 13}"]
    # They share a group, so this one goes on from the other's commit.
    assert output("typescript", "node", "example.mjs") == ["ann { total: 12 }"]
