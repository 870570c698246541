import base64
import hashlib
import json
import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from wadi_client import NewRecord, WadiError, records, trigger_handler, verify_webhook

SENT = [{"id": 2**63 + 1, "value": "é"}, b'{ "a": 1.10 }', b"\xff", "text", None]


@pytest.fixture
def deliver(wadi, topic, group):
    """Gives the body, the headers and the secret of a real trigger's delivery."""
    delivered = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            delivered.put((self.rfile.read(int(self.headers["content-length"])), self.headers))
            self.send_response(204)
            self.end_headers()

    def deliver(**settings):
        wadi.send_batch(topic, [NewRecord(value, b"\xfe", [("h", "é"), ("none", None)]) for value in SENT])
        made = wadi.create_trigger(group, topic, url=f"http://127.0.0.1:{server.server_port}/", **settings)
        return *delivered.get(timeout=60), made["secret"]

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield deliver
        server.shutdown()
    wadi.delete_trigger(group)


def stored(found):
    return [(one.topic, one.partition, one.offset, one.timestamp, one.raw_key, one.raw) for one in found]


@pytest.mark.parametrize("settings", [{}, {"format": "text"}, {"format": "base64"}, {"event": "msk"}])
def test_every_shape_gives_the_stored_records(wadi, topic, deliver, settings):
    body, headers, secret = deliver(**settings)
    expected = stored(wadi.consume(topic, until_end=True))
    for found in (verify_webhook(body, headers, secret), records(json.loads(body), client=wadi)):
        assert (stored(found), [one.value for one in found]) == (expected, SENT)
        assert found[0].headers["h"] == "é"


def test_bytes_that_look_like_json_need_no_client(deliver):
    assert [one.value for one in records(json.loads(deliver()[0]))] == SENT


def test_a_forged_or_old_webhook_is_refused(deliver, monkeypatch):
    body, headers, secret = deliver()
    for arguments in [
        (body + b" ", headers, secret),
        (body, {}, secret),
        (body, {**headers, "webhook-timestamp": "1"}, secret),
        (body, {**headers, "webhook-signature": "v1,é"}, secret),
        (body, headers, "whsec_" + "A" * 32),
    ]:
        with pytest.raises(WadiError, match="unauthenticated"):
            verify_webhook(*arguments)
    with pytest.raises(WadiError, match="invalid"):
        verify_webhook(body, headers, "")
    monkeypatch.setattr(time, "time", lambda: int(headers["webhook-timestamp"]) + 301)
    with pytest.raises(WadiError, match="not signed within"):
        verify_webhook(body, headers, secret)


def fields(offset, **more):
    return {"topic": "t", "partition": 0, "offset": offset, "timestamp": 5, "key": None, "headers": [], **more}


def delimited(number, data):
    size = len(data)
    return bytes([number << 3 | 2, *([size & 127 | 128, size >> 7] if size > 127 else [size])]) + data


def aggregate(*envelopes):
    parts = (delimited(3, b"\x08\0\x10\0" + delimited(3, json.dumps({"wadi": 1, **one}).encode())) for one in envelopes)
    body = delimited(1, b"t/0") + b"".join(parts)
    return b"\xf3\x89\x9a\xc2" + body + hashlib.md5(body).digest()


def kinesis(*datas):
    entries = ({"sequenceNumber": f"s{n}", "data": base64.b64encode(data).decode()} for n, data in enumerate(datas))
    return {"Records": [{"kinesis": entry} for entry in entries]}


def test_a_fan_out_event_with_aggregates_pointers_and_other_topics(wadi, topic):
    wadi.send(topic, "large", timestamp=5)
    event = kinesis(
        aggregate(fields(0, topic=topic, pointer=True), fields(1, topic=topic, value={"a": 1}, future=[])),
        aggregate(fields(0, topic="other", pointer=True)),
        aggregate(fields(7, topic=topic, pointer=True)),
        json.dumps({"wadi": 1, **fields(8, topic=topic, value_base64="/w==")}).encode(),
    )
    found = records(event, topics=topic, client=wadi)
    assert [(one.offset, one.raw) for one in found] == [(0, b'"large"'), (1, b'{"a": 1}'), (8, b"\xff")]


@pytest.mark.parametrize(
    ("event", "code"),
    [
        ({}, "malformed"),
        ('{"records": [', "malformed"),
        ({"Records": [{"s3": {}}]}, "malformed"),
        ({"records": [fields(0)]}, "malformed"),
        (kinesis(b"not json"), "malformed"),
        (kinesis(aggregate(fields(0, value=1))[:-1]), "damaged"),
        (kinesis(aggregate(fields(0, value=1, wadi=2))), "damaged"),
    ],
)
def test_an_unreadable_event_is_an_error(event, code):
    with pytest.raises(WadiError, match=code):
        records(event)


PLAIN = [fields(n, value=n) for n in range(3)]
SQS = [{"messageId": f"m{n}", "body": json.dumps({"trigger": "x", "records": [one]})} for n, one in enumerate(PLAIN)]
MSK = [fields(n, value=base64.b64encode(b"%d" % n).decode()) for n in range(3)]


@pytest.mark.parametrize(
    ("event", "names"),
    [
        ({"trigger": "x", "records": PLAIN}, [1, 2]),
        ({"records": {"t-0": MSK}}, [{"partition": "t-0", "offset": n} for n in (1, 2)]),
        ({"Records": SQS}, ["m1", "m2"]),
        (kinesis(*map(aggregate, PLAIN)), ["s1", "s2"]),
    ],
)
def test_failures_are_reported_as_each_source_names_them(event, names):
    seen = []

    def handle(record):
        seen.append(record.value)
        1 / (record.value - 1)

    async def handle_async(record):
        handle(record)

    failures = [{"itemIdentifier": name} for name in names]
    assert trigger_handler(handle)(event, None) == {"batchItemFailures": failures}
    assert trigger_handler(ordered=False)(handle_async)(event, None) == {"batchItemFailures": failures[:1]}
    assert seen == [0, 1, 0, 1, 2]
