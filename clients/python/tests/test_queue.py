import threading
import time

import pytest

from wadi_client import Reject


@pytest.fixture
def queue(wadi, topic, group):
    wadi.create_queue(group, topic, max_deliveries=3)
    wadi.send_batch(topic, range(3))
    return group


def test_receive_and_settle(wadi, queue):
    first, second, third = wadi.receive(queue)
    assert wadi.settle(queue, accept=[first], release=[second.receipt], renew=[third]) == ([], [])
    assert [(one.value, one.deliveries) for one in wadi.receive(queue, wait=20)] == [(1, 2)]
    assert wadi.settle(queue, renew=[first, second]) == ([first.receipt], [second.receipt])


def test_a_worker_accepts_retries_and_rejects(wadi, queue):
    seen = []

    def handle(record):
        seen.append(record.value)
        if record.value == 1:
            raise ValueError("é" * 2000)
        if record.value == 2:
            raise Reject("no such user")

    wadi.work(queue, handle, until_end=True)
    assert sorted(seen) == [0, 1, 1, 1, 2]
    letters = {one.value: one.headers["wadi-error"][:14] for one in wadi.consume(f"{queue}.dead", until_end=True)}
    assert letters == {1: "ValueError: éé", 2: "no such user"}
    assert wadi.redrive_queue(queue) == {"redriven": 2, "expired": 0, "more": False}


def test_slow_work_keeps_its_locks(wadi, queue):
    taken = []

    def handle(record):
        if record.value == 1:
            time.sleep(5)
            taken.append(wadi.receive(queue))

    wadi.work(queue, handle, until_end=True, lock=4)
    assert taken == [[]]


def test_an_interrupt_accepts_what_is_done_and_releases_the_rest(wadi, queue):
    def handle(record):
        if record.value == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        wadi.work(queue, handle)
    seen = []
    wadi.work(queue, lambda record: seen.append(record.value), until_end=True)
    assert sorted(seen) == [1, 2]


def test_an_event_stops_a_worker(wadi, queue):
    stop = threading.Event()
    wadi.work(queue, lambda record: record.value == 2 and stop.set(), stop=stop)
    assert wadi.describe_queue(queue)["backlog"]["lag_records"] == 0


def test_a_blocking_worker_refuses_an_async_handler(wadi, queue):
    async def handle(record):
        pass

    with pytest.raises(TypeError, match="AsyncClient"):
        wadi.work(queue, handle)
    assert wadi.describe_queue(queue)["backlog"]["lag_records"] == 3
