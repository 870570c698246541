import signal
import time

import pytest
from harness import wait_until
from proxy import Fault

COMMITS = r"POST /v1/transactions/[^/]+/commit"
COUNT = 120


@pytest.fixture
def job(dev):
    """A transform that copies each number to the same partition of two topics."""
    to = [dev.new_topic(partitions=3) for _ in range(2)]
    return {"topic": dev.filled(COUNT, partitions=3), "to": to, "group": "g", "until_end": True, "max_records": 10}


def assert_exactly_once(dev, job):
    for topic in job["to"]:
        assert [dev.numbers(topic, p) for p in range(3)] == [list(range(p, COUNT, 3)) for p in range(3)]
    assert dev.committed("g") == dict.fromkeys(range(3), COUNT // 3)


@pytest.mark.parametrize("spoilt", [COMMITS, ""], ids=["commits", "everything"])
def test_each_output_is_written_once_through_every_fault(client, dev, proxy, job, spoilt):
    proxy.storm(spoilt)
    client.run("transform", **job)
    proxy.calm()
    assert set(proxy.faults) == set(Fault)
    assert_exactly_once(dev, job)


def test_each_output_is_written_once_though_the_transform_and_the_server_are_killed(client, dev, proxy, job):
    in_a_handler = client.start("transform", **job, member="m", hold=[16])
    in_a_handler.wait_for("held")
    in_a_handler.kill()

    for fault in [Fault.LOST_REPLY, Fault.LATE_REQUEST]:
        proxy.faults.clear()
        proxy.spoil(COMMITS, [fault] * 1000)
        in_a_commit = client.start("transform", **job, member="m")
        in_a_commit.until(lambda: proxy.faults, "its commit is in doubt")
        in_a_commit.kill()
    proxy.spoil(COMMITS, [])

    last = client.start("transform", **job, member="m", hold=[100])
    last.wait_for("held")
    dev.restart()
    last.tell("go")
    last.finish()
    proxy.calm()
    assert_exactly_once(dev, job)


def test_a_function_that_throws_writes_nothing_twice_and_skips_nothing(client, dev, job):
    assert client.fail("transform", **job, failing=[50]) == {"message": "the handler failed"}
    assert 50 in client.run("transform", **job).values()
    assert_exactly_once(dev, job)


def test_a_transform_that_wakes_from_a_freeze_writes_nothing_that_its_heir_has(client, dev, job):
    frozen = client.start("transform", **job, lease=1, hold=[16])
    frozen.wait_for("held")
    frozen.process.send_signal(signal.SIGSTOP)
    client.run("transform", **job)
    frozen.tell("go")
    frozen.process.send_signal(signal.SIGCONT)
    frozen.finish()
    assert_exactly_once(dev, job)


def test_a_function_slower_than_its_lease_is_not_run_again(client, dev, job):
    run = client.start("transform", **job, lease=2, hold=[16])
    run.wait_for("held")
    rival = client.start("transform", **job, lease=2)
    wait_until(lambda: len(dev.call("GET", "/v1/groups/g")["members"]) == 2, "the rival has joined")
    # This also outlasts one transaction, so the rest of the fetch goes in a second.
    time.sleep(5.2)
    run.tell("go")
    assert sorted(run.finish().values() + rival.finish().values()) == list(range(COUNT))
    assert_exactly_once(dev, job)


def test_transforms_in_both_languages_share_a_group_through_every_fault(clients, dev, proxy, job):
    proxy.storm()
    for run in [client.start("transform", **job, lease=4, seconds=0.03) for client in clients]:
        run.finish()
    proxy.calm()
    assert_exactly_once(dev, job)
