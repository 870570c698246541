import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest
from harness import Wadi, unique, wait_until
from proxy import READS, Fault

from wadi_client import Client, NewRecord, WadiError, _reader

both_kinds = pytest.mark.parametrize("grouped", [False, True])


def spread(wadi, partitions, count):
    topic = unique("topic")
    wadi.create_topic(topic, partitions=partitions)
    wadi.send_batch(topic, [NewRecord(n, partition=n % partitions) for n in range(count)])
    return topic


@both_kinds
@pytest.mark.parametrize(
    ("start", "expected"),
    [("latest", []), ({"offset": 2}, [2]), (datetime.fromtimestamp(1, timezone.utc), [1, 2])],
)
def test_start(wadi, topic, group, values, grouped, start, expected):
    wadi.send_batch(topic, [NewRecord(n, timestamp=n * 1000) for n in range(3)])
    assert values(topic, start=start, group=group if grouped else None) == expected


@both_kinds
def test_a_backlog_never_waits_and_until_end_ignores_later_records(wadi, group, grouped):
    topic = spread(wadi, 3, 30)
    wadi.alter_topic(topic, pace_ms=60_000)
    seen = []
    for record in wadi.consume(topic, group=group if grouped else None, until_end=True, max_records=4):
        seen.append(record.value)
        wadi.send(topic, "later")
    assert sorted(seen) == list(range(30))


@both_kinds
def test_at_the_end_it_follows_the_pace(wadi, proxy, group, grouped):
    topic = spread(wadi, 1, 9)
    wadi.alter_topic(topic, pace_ms=60_000)
    with Client(proxy.url).consume(topic, group=group if grouped else None, max_records=2, lease=3600) as consumer:
        assert [next(consumer).value for _ in range(9)] == list(range(9))
        looks = lambda: sum(b'"max_records":2' in request.body for request in proxy.matching(READS))
        before = looks()
        threading.Timer(0.5, consumer.stop).start()
        assert (list(consumer), looks()) == ([], before)


@both_kinds
def test_timeout_ends_a_quiet_loop(wadi, group, grouped):
    consumer = wadi.consume(spread(wadi, 1, 2), group=group if grouped else None, timeout=0.3)
    assert [record.value for record in consumer] == [0, 1]


@both_kinds
def test_a_topic_that_grows_or_is_made_anew(wadi, group, grouped, monkeypatch):
    monkeypatch.setattr(_reader, "REFRESH_SECONDS", 0.2)
    topic = spread(wadi, 1, 2)
    with wadi.consume(topic, group=group if grouped else None, lease=6, timeout=60) as consumer:
        assert [next(consumer).value, next(consumer).value] == [0, 1]
        wadi.alter_topic(topic, partitions=2, force=True)
        wadi.send(topic, "grown", partition=1)
        assert next(consumer).value == "grown"
        consumer.commit() if grouped else None
        wadi.delete_topic(topic)
        wadi.send_batch(topic, ["a", "b", "c"])
        assert [next(consumer).value for _ in range(3)] == ["a", "b", "c"]


def test_a_group_skips_deleted_records_with_a_warning(server, wadi, group, caplog):
    topic, seen = spread(wadi, 1, 6), []
    for record in wadi.consume(topic, group=group, until_end=True, max_records=1):
        seen.append(record.value)
        Wadi(server).call("DELETE", f"/v1/topics/{topic}/partitions/0/records?before=4")
    assert seen == [0, 4, 5]
    assert "offsets 1 to 3" in caplog.text


def test_a_reader_with_no_group_fails_when_its_next_records_are_deleted(server, wadi):
    topic = spread(wadi, 1, 6)
    with pytest.raises(WadiError, match="offset_out_of_range"):
        for _ in wadi.consume(topic, until_end=True, max_records=1):
            Wadi(server).call("DELETE", f"/v1/topics/{topic}/partitions/0/records?before=4")


@both_kinds
def test_an_unknown_topic_is_an_error(wadi, group, grouped):
    with pytest.raises(WadiError, match="unknown_topic"):
        list(wadi.consume("missing", group=group if grouped else None))


def test_chosen_partitions_and_more_than_one_fetch_names(wadi, values, monkeypatch):
    monkeypatch.setattr(_reader, "_FETCH_PARTITIONS", 2)
    topic = spread(wadi, 5, 10)
    assert (values(topic, partitions=[3]), sorted(values(topic))) == ([3, 8], list(range(10)))


def leave_by_break(consume):
    for record in consume():
        if record.value == 2:
            break


def leave_by_exception(consume):
    with pytest.raises(ZeroDivisionError):
        for record in consume():
            1 / (record.value - 2)


def leave_by_dropping(consume):
    consumer = consume()
    [next(consumer) for _ in range(3)]


def leave_by_commit_and_break(consume):
    for record in (consumer := consume()):
        if record.value == 1:
            consumer.commit()
            break


def leave_by_stop(consume):
    with consume() as consumer:
        for record in consumer:
            if record.value == 1:
                consumer.stop()
        assert list(consumer) == []
        consumer.commit()


@pytest.mark.parametrize(
    "leave", [leave_by_break, leave_by_exception, leave_by_dropping, leave_by_commit_and_break, leave_by_stop]
)
def test_leaving_commits_only_what_was_finished(wadi, group, values, leave):
    topic = spread(wadi, 1, 5)
    leave(lambda: wadi.consume(topic, group=group))
    assert wadi.describe_group(group)["members"] == []
    assert values(topic, group=group) == [2, 3, 4]


def test_a_second_loop_starts_with_the_unfinished_record(wadi, group):
    with wadi.consume(spread(wadi, 1, 3), group=group, until_end=True) as consumer:
        leave_by_exception(lambda: consumer)
        assert [record.value for record in consumer] == [2]


def test_slow_work_keeps_the_lease_and_commits_nothing_ahead(wadi, group):
    seen = []
    for record in wadi.consume(spread(wadi, 1, 3), group=group, until_end=True, lease=4):
        seen.append(record.value)
        if record.value == 1:
            time.sleep(5)
            [partition] = wadi.describe_group(group)["partitions"]
            assert partition["offset"] == 1 and partition["member"]
    assert seen == [0, 1, 2]


def test_a_loop_that_stands_still_leaves_and_drops_what_it_had(wadi, group, values):
    topic = spread(wadi, 1, 5)
    with wadi.consume(topic, group=group, max_idle=0.5, lease=4, timeout=60) as consumer:
        assert next(consumer).value == 0
        wait_until(lambda: not wadi.describe_group(group)["members"], "it leaves")
        assert values(topic, group=group) == list(range(5))
        wadi.send(topic, "new")
        with pytest.raises(WadiError, match="fenced"):
            consumer.commit()
        assert next(consumer).value == "new"


def test_a_newer_process_takes_a_members_name(wadi, group):
    topic = spread(wadi, 1, 3)
    with wadi.consume(topic, group=group, member="m") as old, wadi.consume(topic, group=group, member="m") as new:
        assert next(old).value == next(new).value == 0
        new.commit()
        with pytest.raises(WadiError, match="fenced"):
            list(old)
        assert next(new).value == 1


def test_a_rebalance_repeats_nothing(wadi, group):
    topic = spread(wadi, 4, 200)
    with ThreadPoolExecutor() as pool, wadi.consume(topic, group=group, until_end=True, lease=8) as first:
        mine = [next(first)]
        second = pool.submit(list, wadi.consume(topic, group=group, until_end=True))
        moved = lambda: len({one["member"] for one in wadi.describe_group(group)["partitions"]} - {None}) == 2
        wait_until(moved, "the second member has a share")
        mine += first
    assert second.result()
    assert sorted(record.value for record in mine + second.result()) == list(range(200))


def test_a_storm_skips_nothing(wadi, proxy, group, values):
    topic = spread(wadi, 3, 60)
    proxy.storm("POST")
    seen = [record.value for record in Client(proxy.url).consume(topic, group=group, until_end=True, max_records=5)]
    proxy.calm()
    assert (set(seen), set(proxy.faults), values(topic, group=group)) == (set(range(60)), set(Fault), [])


def test_a_transform_writes_once_through_a_storm_and_a_crash(wadi, proxy, topic, group, values):
    source, calls = spread(wadi, 2, 40), itertools.count()

    def twice(record):
        if next(calls) == 17:
            raise KeyError
        return None if record.value % 2 else [record.value, NewRecord(-record.value, key="k")]

    proxy.storm("POST")
    with pytest.raises(KeyError):
        Client(proxy.url).transform(source, twice, group=group, to=topic, max_records=5)
    Client(proxy.url).transform(source, twice, group=group, to=topic, max_records=5, until_end=True)
    proxy.calm()
    assert sorted(values(topic)) == sorted(sign * n for n in range(0, 40, 2) for sign in (1, -1))


def test_a_transform_that_lost_its_partition_writes_nothing_for_it(wadi, topic, group, values):
    source = spread(wadi, 1, 3)

    def overtaken(record):
        wait_until(lambda: not wadi.describe_group(group)["members"], "it leaves")
        wadi.transform(source, lambda record: record, group=group, to=topic, until_end=True)
        return "stale"

    wadi.transform(source, overtaken, group=group, to=topic, until_end=True, max_idle=0.5, lease=4)
    assert values(topic) == [0, 1, 2]


def test_a_transform_stages_large_output_and_stops_when_told(wadi, topic, group, values):
    stop = threading.Event()

    def large(record):
        stop.set()
        yield from (str(n) * 900_000 for n in range(5))

    wadi.transform(spread(wadi, 1, 1), large, group=group, to=topic, stop=stop)
    assert values(topic) == [str(n) * 900_000 for n in range(5)]
