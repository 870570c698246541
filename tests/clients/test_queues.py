import time
from collections import Counter

from proxy import Fault


def unfinished(dev):
    return dev.call("GET", "/v1/queues/q")["backlog"]["lag_records"]


def test_a_failure_is_tried_again_and_a_hopeless_record_is_dead_lettered(client, dev):
    queue = dev.new_queue(dev.filled(12), max_deliveries=3, backoff_ms=20)
    run = client.run("work", "fail", "reject", queue=queue, until_end=True, hold=[2, 5], failing=[7])
    assert Counter(run.values("start")) == dict.fromkeys(range(12), 1) | {2: 2, 7: 3}
    assert sorted(run.values()) == [n for n in range(12) if n not in (5, 7)]
    rejected, exhausted = dev.read("q.dead")
    assert (rejected.value, dict(rejected.headers)["wadi-error"]) == (b"5", b"no such customer")
    assert exhausted.value == b"7" and b"the handler failed" in dict(exhausted.headers)["wadi-error"]


def test_a_failed_record_waits_even_if_the_queue_has_no_backoff(client, dev):
    run = client.start("work", queue=dev.new_queue(dev.filled(1)), until_end=True, hold=[0])
    run.wait_for("held")
    failed = time.monotonic()
    run.tell("fail")
    run.wait_for("done")
    assert time.monotonic() - failed >= 0.5
    run.finish()


def test_a_handler_slower_than_its_lock_keeps_its_records(client, dev):
    queue = dev.new_queue(dev.filled(5), lock_ms=2000)
    slow = client.start("work", queue=queue, until_end=True, hold=[2])
    slow.wait_for("held")
    rival = client.start("work", queue=queue, until_end=True)
    time.sleep(4.5)
    assert unfinished(dev) == 3
    slow.tell("go")
    assert (slow.finish().values("start"), rival.finish().values("start")) == ([0, 1, 2, 3, 4], [])


def test_a_killed_workers_unfinished_records_go_to_another(client, dev):
    queue = dev.new_queue(dev.filled(8), lock_ms=1000)
    killed = client.start("work", queue=queue, hold=[3])
    killed.wait_for("held")
    killed.kill()
    assert set(client.run("work", queue=queue, until_end=True).values()) >= {3, 4, 5, 6, 7}
    assert unfinished(dev) == 0


def test_a_worker_that_is_stopped_gives_back_what_it_has_not_begun(client, dev):
    queue = dev.new_queue(dev.filled(10), lock_ms=600_000)
    stopped = client.start("work", queue=queue, seconds=0.3)
    stopped.wait_for("start")
    done = stopped.stop().values()
    assert sorted(done + client.run("work", queue=queue, until_end=True).values()) == list(range(10))


def test_workers_in_both_languages_finish_every_record_through_every_fault(clients, dev, proxy):
    queue = dev.new_queue(dev.filled(200, partitions=2), lock_ms=1000, max_deliveries=100)
    proxy.storm()
    runs = [client.start("work", queue=queue, until_end=True, seconds=0.01) for client in clients]
    assert {n for run in runs for n in run.finish().values()} == set(range(200))
    assert set(proxy.faults) == set(Fault)
    assert (unfinished(dev), dev.values("q.dead")) == (0, [])
