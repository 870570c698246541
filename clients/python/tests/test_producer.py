import subprocess
import sys
import threading

import pytest
from harness import Server, unique, wait_until
from proxy import WRITES, Fault

from wadi_client import Client, WadiError


def test_order_and_offsets_survive_every_fault(proxy, topic, values):
    proxy.storm(WRITES)
    with Client(proxy.url).producer(buffer_bytes=4000) as producer:
        deliveries = [producer.send(topic, n) for n in range(400)]
    proxy.calm()
    assert set(proxy.faults) == set(Fault)
    assert [delivery.result().offset for delivery in deliveries] == values(topic) == list(range(400))
    assert max(len(request.body) for request in proxy.matching(WRITES)) < 4000


def test_a_killed_server_costs_nothing(tmp_path):
    with Server(tmp_path, "dev") as first:
        wadi = Client(f"http://{first.address}")
        producer = wadi.producer(linger=0)
        producer.send("t", 0).result()
        for n in range(1, 500):
            producer.send("t", n)
    for n in range(500, 1000):
        producer.send("t", n)
    with Server(tmp_path, "dev", port=first.port):
        producer.close()
        assert [record.value for record in wadi.consume("t", until_end=True)] == list(range(1000))


def test_it_sends_at_once_and_then_waits_for_the_pace_or_a_flush(wadi, proxy, topic):
    wadi.alter_topic(topic, pace_ms=60_000)
    with Client(proxy.url).producer() as producer:
        wait_until(producer.send(topic, "first").done, "the first record goes by itself")
        later = [producer.send(topic, n) for n in range(100)]
        assert not threading.Event().wait(0.4) and not later[0].done()
        assert later[0].result().offset == 1
    assert len(proxy.matching(WRITES)) == 2


def test_it_splits_at_the_request_limit(wadi, topic, values):
    sent = [bytes([n]) * 900_000 for n in range(200, 206)]
    with wadi.producer(linger=60) as producer:
        for value in sent:
            producer.send(topic, value)
    assert values(topic) == sent


def test_it_splits_at_the_limit_on_journals(wadi, values):
    topics = [unique("t") for _ in range(50)]
    with wadi.producer(linger=60) as producer:
        deliveries = [producer.send(topic, 1) for topic in topics]
    assert [delivery.result() for delivery in deliveries] == [(topic, 0, 0) for topic in topics]


def test_bad_records_fail_alone_and_leaving_raises(wadi, topic, values):
    deep = []
    for _ in range(200):
        deep = [deep]
    with pytest.raises(WadiError, match="3 of the producer's records") as raised, wadi.producer(linger=60) as producer:
        good, bad = [], []
        for n, (value, partition) in enumerate([(0, 9), ("x" * 1_100_000, None), (deep, None)]):
            good += [producer.send(topic, 2 * n), producer.send(topic, 2 * n + 1)]
            bad.append(producer.send(topic, value, partition=partition))
    assert raised.value.written == "no"
    assert [delivery.result().offset for delivery in good] == values(topic) == list(range(6))
    for delivery, code in zip(bad, ["unknown_partition", "too_large", "invalid"]):
        with pytest.raises(WadiError, match=code):
            delivery.result()
    with pytest.raises(WadiError, match="closed"):
        producer.send(topic, 1)


def test_nothing_is_written_past_a_gap_until_the_caller_knows(proxy, topic, values):
    producer = Client(proxy.url, retry_for=0).producer(linger=60)
    proxy.spoil(WRITES, [Fault.LOST_REQUEST])
    with pytest.raises(WadiError):
        producer.send(topic, "lost").result()
    with pytest.raises(WadiError, match="an earlier record failed"):
        producer.send(topic, "refused")
    producer.send(topic, "after")
    with pytest.raises(WadiError) as raised:
        producer.close()
    assert (raised.value.written, values(topic)) == ("maybe", ["after"])


def test_threads_share_a_producer(wadi, topic, values):
    with wadi.producer(buffer_bytes=20_000, offsets=False) as producer:
        send = lambda name: [producer.send(topic, [name, n]) for n in range(300)]
        threads = [threading.Thread(target=send, args=[name]) for name in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert sorted(values(topic), key=lambda value: value[0]) == [[name, n] for name in range(4) for n in range(300)]


def test_exit_flushes_once_and_a_forked_child_is_refused(url, topic, values):
    program = f"""
import os, wadi_client
producer = wadi_client.Client({url!r}).producer(linger=60)
producer.send({topic!r}, "parent")
if os.fork():
    os.wait()
else:
    producer.send({topic!r}, "child")
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60, check=True)
    assert ("does not survive a fork" in ran.stderr, values(topic)) == (True, ["parent"])
