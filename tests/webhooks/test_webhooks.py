import gzip
import itertools
import json
import threading
from pathlib import Path

from harness import wait_until

SAMPLE = Path(__file__).parents[2] / "samples/flights.ndjson.gz"


def create(dev, hook, *flags):
    dev.run("trigger", "create", "hook", "--topic", "t", "--webhook", hook.url, "--secret", hook.secret, *flags)


def produce_sample(dev):
    dev.run("topic", "create", "t", "--partitions", 4)
    dev.run("produce", "t", SAMPLE, "--key-field", "tailnum")


def produce_numbers(dev, count):
    dev.run("produce", "t", stdin="".join(f'{{"n": {n}}}\n' for n in range(count)))


def catch_up(dev):
    wait_until(lambda: dev.status()["backlog"]["lag_records"] == 0, "the trigger has caught up")


def by_partition(records):
    return sorted(records, key=lambda record: record["partition"])


def numbers(records):
    return [record["value"]["n"] for record in records]


def test_the_sample_arrives_whole_and_in_order_at_a_webhook_that_fails_for_a_while(dev, hook):
    produce_sample(dev)
    calls, mended = itertools.count(), threading.Event()

    def answer(records):
        call = next(calls)
        if call < 8 or mended.is_set():
            return 200, None
        return (500 if call % 2 else 503), None

    hook.answer = answer
    create(dev, hook)
    wait_until(lambda: dev.status()["failing"], "the trigger reports the failure")
    described = dev.run("trigger", "describe", "hook")
    assert "hook: failing" in described and ("500" in described or "503" in described)
    first = dev.status()["last_error"]["time_ms"]
    wait_until(lambda: dev.status()["last_error"]["time_ms"] > first + 2000, "it has failed for a while")
    mended.set()
    catch_up(dev)

    assert by_partition(hook.accepted) == by_partition(dev.records("t"))
    with gzip.open(SAMPLE, "rt") as lines:
        flights = sorted(json.dumps(json.loads(line)) for line in lines)
    assert sorted(json.dumps(record["value"]) for record in hook.accepted) == flights
    assert dev.records("hook.dead") == []


def test_a_poison_record_is_dead_lettered_alone_and_a_redrive_brings_it_back(dev, hook):
    produce_numbers(dev, 250)
    hook.answer = lambda records: (500 if 137 in numbers(records) else 200, None)
    create(dev, hook, "--max-attempts", 2, "--backoff", "10ms")
    catch_up(dev)
    assert numbers(hook.accepted) == [n for n in range(250) if n != 137]
    [letter] = dev.records("hook.dead")
    headers = {header["key"]: header["value"] for header in letter["headers"]}
    assert letter["value"] == {"n": 137} and "500" in headers["wadi-error"]
    assert "1 in hook.dead" in dev.run("trigger", "describe", "hook")

    hook.answer = lambda records: (200, None)
    assert json.loads(dev.run("trigger", "redrive", "hook", "--json"))["redriven"] == 1
    catch_up(dev)
    assert numbers(hook.accepted[249:]) == [137]
    assert dev.status()["backlog"]["dead_letters"] == 0


def test_a_restart_in_the_middle_of_a_delivery_skips_nothing(dev, hook):
    produce_sample(dev)
    reached, restarted = threading.Event(), threading.Event()

    def answer(records):
        if len(hook.accepted) < 500 or restarted.is_set():
            return 200, None
        reached.set()
        restarted.wait()
        return 500, None

    hook.answer = answer
    create(dev, hook)
    wait_until(reached.is_set, "a delivery is under way")
    dev.restart()
    restarted.set()
    catch_up(dev)
    firsts = {(record["partition"], record["offset"]): record for record in hook.accepted}
    assert by_partition(firsts.values()) == by_partition(dev.records("t"))


def test_a_made_secret_signs_and_a_filter_chooses(dev, hook):
    produce_numbers(dev, 10)
    flags = ["--topic", "t", "--webhook", hook.url, "--filter-field", "n=3", "--filter-field", "n=7"]
    hook.secret = json.loads(dev.run("trigger", "create", "hook", *flags, "--paused", "--json"))["secret"]
    dev.run("trigger", "resume", "hook")
    catch_up(dev)
    assert numbers(hook.accepted) == [3, 7]


def test_a_handler_that_feeds_its_own_topic_is_paused(dev, hook):
    produce_numbers(dev, 50)

    def answer(records):
        dev.http.call("POST", "/v1/topics/t/records", {"records": [{"value": record["value"]} for record in records]})
        return 200, None

    hook.answer = answer
    create(dev, hook, "--batch-size", 1)
    wait_until(lambda: dev.status()["paused"], "the guard pauses the trigger")
    assert "allow_loop" in dev.run("trigger", "describe", "hook")
