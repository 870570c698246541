"""Consumers, with and without a group."""

import json
import signal
import threading
import time
from collections import Counter

import pytest
from harness import wait_until
from proxy import READS, Fault

GROUPS = pytest.mark.parametrize("group", [{}, {"group": "g"}], ids=["alone", "group"])
LEASE = 2


def by_partition(numbers, partitions):
    return [[n for n in numbers if n % partitions == partition] for partition in range(partitions)]


def assert_none_skipped(numbers, count, partitions):
    """Records may come again, but none comes before all those ahead of it have."""
    assert by_partition(list(dict.fromkeys(numbers)), partitions) == by_partition(range(count), partitions)


def members(dev):
    return dev.call("GET", "/v1/groups/g")["members"]


@GROUPS
def test_each_record_comes_once_and_in_order_through_every_fault(client, dev, proxy, group):
    topic = dev.filled(150, partitions=3)
    proxy.storm()
    storm = proxy.fault
    # A late copy of a join would take the member's place, and then records may rightly come again.
    proxy.fault = lambda one: None if "poll" in one.line and b'"cursor"' not in one.body else storm(one)
    run = client.run("consume", topic=topic, until_end=True, max_records=10, **group)
    assert by_partition(run.values(), 3) == by_partition(range(150), 3)
    proxy.calm()
    assert set(proxy.faults) == set(Fault)
    assert not group or dev.committed("g") == {0: 50, 1: 50, 2: 50}


@pytest.mark.parametrize("fault", [Fault.LOST_REPLY, Fault.LATE_REQUEST], ids=lambda fault: fault.name.lower())
def test_a_spoilt_join_skips_nothing_and_waits_for_no_lease(client, dev, proxy, fault):
    topic = dev.filled(60, partitions=3)
    proxy.spoil(READS, [fault])
    run = client.run("consume", topic=topic, group="g", until_end=True, max_records=10, lease=600, seconds=0.01)
    assert_none_skipped(run.values(), 60, 3)
    assert dev.committed("g") == {0: 20, 1: 20, 2: 20}


@GROUPS
def test_a_consumer_goes_on_after_the_server_is_killed(client, dev, group):
    topic = dev.filled(40, partitions=2)
    run = client.start("consume", topic=topic, max_records=10, hold=[14], **group)
    run.wait_for("held")
    dev.restart()
    run.tell("go")
    run.wait_for("done", 40)
    dev.restart()
    dev.fill(topic, range(40, 60), partitions=2)
    run.wait_for("done", 60)
    assert by_partition(run.stop().values(), 2) == by_partition(range(60), 2)


def test_a_handler_slower_than_its_lease_keeps_its_partition_and_commits_nothing_early(client, dev):
    topic = dev.filled(8)
    slow = client.start("consume", topic=topic, group="g", until_end=True, lease=LEASE, hold=[3])
    slow.wait_for("held")
    rival = client.start("consume", topic=topic, group="g", until_end=True, lease=LEASE)
    wait_until(lambda: len(members(dev)) == 2, "the rival has joined")
    time.sleep(2 * LEASE)
    assert dev.committed("g") == {0: 3}
    slow.tell("go")
    assert (slow.finish().values(), rival.finish().values()) == (list(range(8)), [])


@pytest.mark.parametrize("verdict, committed", [("fail", 3), ("break", 3), ("commit", 4), ("stop", 4)])
def test_leaving_a_loop_commits_just_what_was_finished(client, dev, verdict, committed):
    run = client.start("consume", verdict, topic=dev.filled(8), group="g", hold=[3]).wait()
    assert run.all("error") == ([{"message": "the handler failed"}] if verdict == "fail" else [])
    assert run.values("start") == [0, 1, 2, 3]
    assert (dev.committed("g"), members(dev)) == ({0: committed}, [])


def test_a_commit_that_is_refused_says_so(client, dev):
    run = client.start("consume", topic=dev.filled(8), group="g", member="m", hold=[0])
    run.wait_for("held")
    dev.call("POST", "/v1/groups/g/leave", {"member": "m"})
    run.tell("commit")
    assert run.error()["code"] == "fenced"
    assert dev.committed("g").get(0, 0) == 0


@pytest.mark.parametrize("fault", [None, *Fault], ids=lambda fault: fault.name.lower() if fault else "calm")
def test_a_member_that_was_put_out_joins_again_and_skips_nothing(client, dev, proxy, fault):
    run = client.start("consume", topic=dev.filled(8), group="g", member="m", until_end=True, lease=1, hold=[3])
    run.wait_for("held")
    # Only a poll that joins again has no `commit`.
    rejoins = iter([fault])
    proxy.fault = lambda one: next(rejoins, None) if "poll" in one.line and b'"commit"' not in one.body else None
    dev.call("POST", "/v1/groups/g/leave", {"member": "m"})
    time.sleep(0.6)
    run.tell("go")
    assert_none_skipped(run.finish().values(), 8, 1)
    assert dev.committed("g") == {0: 8}


def test_members_in_both_languages_come_and_go_and_each_record_is_handled_once(clients, dev):
    topic, runs, count = dev.filled(0, partitions=6), [], 0

    def feed_until(condition, what):
        def feed():
            nonlocal count
            dev.fill(topic, range(count, count + 6), partitions=6)
            count += 6
            time.sleep(0.1)
            return condition()

        wait_until(feed, what)

    for client in [*clients, clients[0]]:
        runs.append(client.start("consume", topic=topic, group="g", lease=8, seconds=0.02))
        feed_until(lambda: len(runs[-1].values()) >= 10, "the new member has a share")
    for run in runs[:-1]:
        run.stop()
        dev.fill(topic, range(count, count := count + 12), partitions=6)
    wait_until(lambda: sum(dev.committed("g").values()) == count, "all is committed")
    runs[-1].stop()
    assert sorted(n for run in runs for n in run.values()) == list(range(count))
    assert all(numbers == sorted(numbers) for run in runs for numbers in by_partition(run.values(), 6))


def test_the_others_take_over_from_a_killed_member_at_its_unfinished_record(clients, dev):
    for number, victim in enumerate(clients):
        topic, group = dev.filled(60, partitions=3), f"g{number}"
        first = victim.start("consume", topic=topic, group=group, lease=1, hold=[10])
        first.wait_for("held")
        heirs = [one.start("consume", topic=topic, group=group, until_end=True) for one in clients if one is not victim]
        first.kill()
        later = Counter(n for heir in heirs for n in heir.finish().values())
        assert 10 in later and set(later.values()) == {1}
        assert set(first.values()) | set(later) == set(range(60))


def test_a_member_that_wakes_from_a_freeze_neither_goes_on_nor_commits_backwards(client, dev, proxy):
    topic = dev.filled(20)
    frozen = client.start("consume", topic=topic, group="g", until_end=True, lease=LEASE, hold=[3])
    frozen.wait_for("held")
    # It freezes in a heartbeat, so it wakes to a reply that is long out of date.
    is_frozen = threading.Event()
    proxy.fault = lambda _: frozen.process.send_signal(signal.SIGSTOP) or is_frozen.set()
    wait_until(is_frozen.is_set, "it sends a heartbeat")
    proxy.calm()
    heir = client.run("consume", topic=topic, group="g", until_end=True)
    frozen.process.send_signal(signal.SIGCONT)
    time.sleep(0.05)
    frozen.tell("go")
    assert frozen.finish().values() == [0, 1, 2, 3]
    assert heir.values()[-17:] == list(range(3, 20))
    assert dev.committed("g") == {0: 20}


@GROUPS
def test_a_consumer_that_starts_at_the_end_finishes_with_nothing(client, dev, group):
    assert client.run("consume", topic=dev.filled(4, 2), start="latest", until_end=True, **group).values() == []


@GROUPS
def test_a_backlog_does_not_wait_for_the_pace(client, dev, group):
    run = client.start("consume", topic=dev.filled(50, pace_ms=60_000), max_records=5, **group)
    run.wait_for("done", 50)
    assert run.stop().values() == list(range(50))


@pytest.mark.parametrize("kind", ["alone", "group", "queue"])
def test_at_the_end_of_the_log_a_reader_looks_once_a_pace_and_holds_no_function(client, dev, proxy, kind):
    topic = dev.filled(1, pace_ms=300)
    if kind == "queue":
        run = client.start("work", queue=dev.new_queue(topic))
    else:
        run = client.start("consume", topic=topic, **({"group": "g"} if kind == "group" else {}))
    run.wait_for("done")
    before, started = len(proxy.matching(READS)), time.monotonic()
    run.until(lambda: len(proxy.matching(READS)) >= before + 6, "it has looked six times")
    # One look may come at once, and a group's commit may go by itself.
    assert time.monotonic() - started >= 3 * 0.3
    assert not any(json.loads(request.body).get("wait_ms") for request in proxy.matching(READS))
    dev.fill(topic, [1])
    run.wait_for("done", 2)
    assert run.stop().values() == [0, 1]
