"""An error's `code`, `retriable` and `written` are the same from every client."""

import pytest
from proxy import WRITES, Fault

RECORD = {"value": 1}
HASTY = {"retry_for": 0.5}


def facts(error):
    return error["code"], error["retriable"], error["written"]


@pytest.mark.parametrize(
    "record, code",
    [({"value": 1, "partition": 9}, "unknown_partition"), ({"value": "x" * (1 << 20)}, "too_large")],
    ids=["unknown_partition", "too_large"],
)
def test_a_refused_write_is_not_repeated(client, dev, proxy, record, code):
    assert facts(client.fail("send", record, topic=dev.new_topic())) == (code, False, "no")
    assert len(proxy.matching(WRITES)) <= 1


def test_a_conditional_append_gives_the_actual_offset(client, dev):
    error = client.fail("append", RECORD, topic=dev.filled(3), expected_offset=2)
    assert (facts(error), error["actual_offset"]) == (("offset_mismatch", False, "no"), 3)


def test_a_name_cannot_reach_another_route(client, proxy):
    assert facts(client.fail("send", RECORD, topic="../keys")) == ("invalid", False, "no")
    assert proxy.matching("POST") == []


def test_a_failed_read_says_nothing_of_writing(client):
    assert facts(client.fail("consume", topic="absent", until_end=True)) == ("unknown_topic", False, None)


@pytest.mark.parametrize(
    "faults, expected, stored",
    [
        ([Fault.THROTTLE] * 99, ("overloaded", True, "no"), []),
        ([Fault.LOST_REPLY] * 99, ("unavailable", True, "maybe"), [1]),
        ([Fault.CRASH] * 99, ("unavailable", True, "maybe"), [1]),
    ],
    ids=["throttled", "lost", "crashed"],
)
def test_when_retries_run_out_written_tells_the_truth(client, dev, proxy, faults, expected, stored):
    topic = dev.new_topic()
    proxy.spoil(WRITES, faults)
    assert facts(client.fail("send", RECORD, topic=topic, client=HASTY)) == expected
    assert dev.numbers(topic) == stored


def test_a_later_refusal_does_not_erase_a_lost_reply(client, dev, proxy):
    proxy.spoil(WRITES, [Fault.LOST_REPLY] + [Fault.THROTTLE] * 99)
    assert client.fail("send", RECORD, topic=dev.new_topic(), client=HASTY)["written"] == "maybe"


def test_a_server_that_is_down_has_written_nothing(make_driver, language, dev):
    dev.server.kill()
    error = make_driver(language, WADI_URL=dev.url).fail("send", RECORD, topic="orders", client=HASTY)
    assert facts(error) == ("unavailable", True, "no")
