import decimal

import pytest
from harness import Wadi

from wadi_client import NewRecord, WadiError

JSON = [{"a": [1, None]}, [], "", "text", '{"a":1}', "é\0💧", 0, 1.5, True, 2**63 + 1, 10**40, None]
BYTES = [b"", b"\xff\0", b"text", b'{"a": 1}', b"12", b"null", b'"quoted"', b" [] ", b"NaN", b"[" * 100_000]


def test_values_come_back_with_their_types(wadi, topic):
    wadi.send_batch(topic, JSON + BYTES)
    records = list(wadi.consume(topic, until_end=True))
    assert [(type(one.value), one.value) for one in records] == [(type(value), value) for value in JSON + BYTES]
    assert [one.raw for one in records[len(JSON) :]] == BYTES


def test_only_bytes_that_look_like_json_get_a_header(wadi, topic):
    wadi.send_batch(topic, [{"a": 1}, "text", None, b"\xff", b"{}"])
    headers = [one.headers for one in wadi.consume(topic, until_end=True)]
    assert headers == [{}, {}, {}, {}, {"content-type": "application/octet-stream"}]


def test_keys_and_headers_keep_their_bytes_order_and_repeats(wadi, topic):
    headers = [("h", "é"), ("none", None), ("h", b"\xff")]
    wadi.send_batch(topic, [NewRecord(1, key, headers, timestamp=7) for key in (None, "", 'a"b', b"\xff")])
    records = list(wadi.consume(topic, until_end=True))
    assert [one.key for one in records] == [None, "", 'a"b', b"\xff"]
    assert records[0].raw_headers == [("h", "é".encode()), ("none", None), ("h", b"\xff")]
    assert (records[0].headers, records[0].timestamp) == ({"h": b"\xff", "none": None}, 7)


def test_another_writers_records_are_readable_and_can_be_sent_on_unchanged(server, wadi, topic):
    theirs = [
        {"value_text": '{ "n": 1.10 }', "key": "k"},
        {"value_text": "a line"},
        {"value_text": "12", "headers": {"Content-Type": "text/csv; charset=utf-8"}},
        {"value_text": "12", "headers": {"content-type": "application/x-protobuf"}},
        {"value_text": "12", "headers": {"content-type": "application/cloudevents+json"}},
    ]
    Wadi(server).call("POST", f"/v1/topics/{topic}/records", {"records": theirs})
    records = list(wadi.consume(topic, until_end=True))
    assert [one.value for one in records] == [{"n": 1.1}, b"a line", "12", b"12", 12]
    assert records[1].text == "a line"
    wadi.send_batch(topic, records)
    stored = [(one.raw_key, one.raw, one.raw_headers, one.timestamp) for one in wadi.consume(topic, until_end=True)]
    assert stored[:5] == stored[5:]


def test_text_that_is_labelled_as_such_is_stored_without_quotes(wadi, topic):
    wadi.send(topic, "1,2", headers={"content-type": "text/csv"})
    [record] = wadi.consume(topic, until_end=True)
    assert (record.raw, record.value) == (b"1,2", "1,2")


@pytest.mark.parametrize(
    "record",
    [
        NewRecord(float("nan")),
        NewRecord({"a": [float("inf")]}),
        NewRecord(decimal.Decimal("1.1")),
        NewRecord({"a": b"bytes"}),
        NewRecord("\ud800"),
        NewRecord(1, key=12),
        NewRecord(1, headers={1: "a"}),
        NewRecord(1, partition="0"),
        NewRecord(1, timestamp=1.5),
        NewRecord(1, topic='a","value":"b'),
    ],
)
def test_what_cannot_come_back_is_refused_with_its_batch(wadi, topic, values, record):
    with pytest.raises(WadiError) as raised:
        wadi.send_batch(topic, [1, record])
    assert (raised.value.code, raised.value.written, values(topic)) == ("invalid", "no", [])
