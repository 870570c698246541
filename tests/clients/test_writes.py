import json
import time

import pytest
from harness import wait_until
from proxy import WRITES, Fault

FLUSH = {"flush": 1}


def numbered(numbers):
    return [{"value": n, "key": f"key-{n % 7}"} for n in numbers]


def assert_once_and_in_order(dev, topic, partitions, run, count):
    stored = [dev.numbers(topic, partition) for partition in range(partitions)]
    assert sorted(n for numbers in stored for n in numbers) == list(range(count))
    assert all(numbers == sorted(numbers) for numbers in stored)
    assert [stored[partition][offset] for partition, offset in run.all("placed")] == list(range(count))


def test_single_writes_land_once_through_every_fault(client, dev, proxy):
    topic = dev.new_topic(partitions=3)
    proxy.storm()
    run = client.run("send", *numbered(range(14)), topic=topic)
    proxy.calm()
    assert set(proxy.faults) == set(Fault)
    assert_once_and_in_order(dev, topic, 3, run, 14)


def test_a_conditional_append_whose_reply_is_lost_does_not_fail_on_its_own_record(client, dev, proxy):
    topic = dev.new_topic()
    proxy.storm(WRITES)
    run = client.run("append", *numbered(range(12)), topic=topic, expected_offset=0)
    proxy.calm()
    assert set(proxy.faults) == set(Fault)
    assert_once_and_in_order(dev, topic, 1, run, 12)


def test_another_process_can_repeat_a_write_under_its_key(client, dev):
    topic = dev.new_topic()
    runs = [client.run("send", {"value": 0, "idempotency_key": "order-1"}, topic=topic) for _ in range(2)]
    assert_once_and_in_order(dev, topic, 1, runs[1], 1)


def test_a_producer_writes_once_and_in_order_through_every_fault(client, dev, proxy):
    topic = dev.new_topic(partitions=4)
    proxy.storm(WRITES)
    # The small buffer makes many requests, and holds the sender back.
    run = client.run("produce", *numbered(range(1500)), topic=topic, buffer_bytes=15_000)
    proxy.calm()
    assert set(proxy.faults) == set(Fault)
    assert_once_and_in_order(dev, topic, 4, run, 1500)


@pytest.mark.parametrize("command, count, options", [("send", 60, {}), ("produce", 1500, {"buffer_bytes": 10_000})])
def test_a_killed_server_loses_and_doubles_nothing(client, dev, proxy, command, count, options):
    topic = dev.new_topic(partitions=4)
    run = client.start(command, *numbered(range(count)), topic=topic, **options)
    for requests in [3, 9]:
        run.until(lambda requests=requests: len(proxy.matching(WRITES)) >= requests, "writes are under way")
        dev.restart()
    assert_once_and_in_order(dev, topic, 4, run.finish(), count)


def test_a_refused_record_fails_alone_and_the_others_keep_their_order(client, dev):
    topic = dev.new_topic()
    records = [{"value": n, "partition": 9 if n in (0, 17, 18) else 0} for n in range(40)]
    run = client.start("produce", *records, topic=topic)
    assert run.error()["code"] == "unknown_partition"
    assert [(one["code"], one["written"]) for one in run.all("failed")] == [("unknown_partition", "no")] * 3
    assert dev.numbers(topic) == [n for n in range(40) if n not in (0, 17, 18)]


def test_every_flush_that_waits_for_a_failed_record_says_so(client, dev, proxy):
    proxy.spoil(WRITES, [Fault.THROTTLE] * 1000)
    run = client.run("produce", {"value": 0}, {"flush": 2}, topic=dev.new_topic(), client={"retry_for": 3})
    assert run.all("flushed") == [[False, False]]


def test_records_that_wait_behind_one_in_doubt_are_not_written_ahead_of_it(client, dev, proxy):
    topic = dev.new_topic()
    proxy.fault = lambda request: Fault.LOST_REQUEST if b"first" in request.body else None
    run = client.start("produce", {"value": "first"}, topic=topic, client={"retry_for": 2})
    run.until(lambda: proxy.faults, "the first record is on its way")
    run.tell({"value": "second"})
    assert run.error()["written"] == "maybe"
    assert [one["written"] for one in run.all("failed")] == ["maybe", "no"]
    assert dev.values(topic) == []


def test_a_producer_sends_once_a_pace_unless_it_is_flushed(client, dev, proxy):
    topic = dev.new_topic(pace_ms=60_000)
    run = client.start("produce", *numbered([0]), topic=topic)
    wait_until(lambda: dev.values(topic), "a quiet producer has sent its first record")
    for record in numbered(range(1, 21)):
        run.tell(record)
        time.sleep(0.03)
    assert len(proxy.matching(WRITES)) == 1
    run.tell(FLUSH)
    run.wait_for("flushed")
    assert [len(json.loads(request.body)["records"]) for request in proxy.matching(WRITES)] == [1, 20]
    assert_once_and_in_order(dev, topic, 1, run.finish(), 21)


def test_a_busy_producer_follows_a_short_pace(client, dev, proxy):
    topic, started = dev.new_topic(pace_ms=400), time.monotonic()
    run, count = client.start("produce", topic=topic), 0
    while len(proxy.matching(WRITES)) < 4 and count < 3000:
        run.tell(*numbered([count]))
        count += 1
        time.sleep(0.02)
    assert 4 <= len(proxy.matching(WRITES)) <= 1 + (time.monotonic() - started) / 0.4
    assert_once_and_in_order(dev, topic, 1, run.finish(), count)
