"""Consumer groups whose members sit behind different gateways."""

import contextlib
import threading

import confluent_kafka
import kafka
import pytest
from clients import run_kcat
from confluent_kafka.admin import AdminClient
from harness import PATIENCE_SECONDS, Record, unique, wait_until

PARTITIONS = {0, 1, 2, 3}
SESSION_MS = 4000


class Member(threading.Thread):
    """A consumer that polls and commits on a thread of its own."""

    def __init__(self, address, group, topic, **config):
        super().__init__(daemon=True)
        self.values, self.owned, self.stopping, self.failure = [], set(), False, None
        self.arguments = (address, group, topic, config)

    def run(self):
        try:
            self.consume(*self.arguments)
        except Exception as failure:  # noqa: BLE001
            self.failure = failure

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stopping = True
        self.join(PATIENCE_SECONDS)
        assert not self.is_alive()
        if self.failure:
            raise self.failure


class Confluent(Member):
    def consume(self, address, group, topic, config):
        settings = {
            "bootstrap.servers": address,
            "group.id": group,
            "auto.offset.reset": "earliest",
            "auto.commit.interval.ms": 100,
            "session.timeout.ms": SESSION_MS,
            "heartbeat.interval.ms": 200,
            "reconnect.backoff.max.ms": 500,
        }
        with contextlib.closing(confluent_kafka.Consumer(settings | config)) as consumer:
            consumer.subscribe([topic])
            while not self.stopping:
                self.values += [one.value() for one in consumer.consume(100, 0.05) if not one.error()]
                self.owned = {one.partition for one in consumer.assignment()}


class Python(Member):
    def consume(self, address, group, topic, config):
        consumer = kafka.KafkaConsumer(
            topic,
            bootstrap_servers=address,
            group_id=group,
            auto_offset_reset="earliest",
            auto_commit_interval_ms=100,
            session_timeout_ms=SESSION_MS,
            heartbeat_interval_ms=200,
            **config,
        )
        with contextlib.closing(consumer):
            while not self.stopping:
                self.values += [one.value for records in consumer.poll(1000).values() for one in records]
                self.owned = {one.partition for one in consumer.assignment()}


def write_round(wadi, topic, name):
    """Writes five records to each partition, and gives their values."""
    values = {partition: [b"%s-%d-%d" % (name, partition, n) for n in range(5)] for partition in PARTITIONS}
    for partition, some in values.items():
        wadi.write(topic, [Record(None, value) for value in some], partition)
    return [value for some in values.values() for value in some]


def wait_for_shares(*members):
    def is_shared():
        owned = [member.owned for member in members]
        return all(len(one) == len(PARTITIONS) // len(members) for one in owned) and set().union(*owned) == PARTITIONS

    wait_until(is_shared, "the members share the partitions")


def wait_for_commits(wadi, group, offset):
    wait_until(lambda: wadi.committed(group) == dict.fromkeys(PARTITIONS, offset), f"offset {offset} is committed")


@pytest.mark.parametrize("survivor_kind", [Confluent, Python])
def test_two_consumers_behind_two_gateways_share_a_topic_and_survive_a_death(survivor_kind, wadi, start_gateway):
    topic, group = wadi.new_topic(partitions=4), unique("group")
    doomed, living = start_gateway(), start_gateway()
    with Confluent(doomed.address, group, topic) as cut_off, survivor_kind(living.address, group, topic) as survivor:
        wait_for_shares(cut_off, survivor)
        written = write_round(wadi, topic, b"shared")
        wait_for_commits(wadi, group, 5)
        wait_until(lambda: len(cut_off.values) == len(survivor.values) == 10, "each has read its half")

        doomed.kill()
        written += write_round(wadi, topic, b"alone")
        wait_for_shares(survivor)
        wait_for_commits(wadi, group, 10)

        start_gateway(port=doomed.port)
        wait_for_shares(cut_off, survivor)
        written += write_round(wadi, topic, b"again")
        wait_for_commits(wadi, group, 15)
    assert set(cut_off.values + survivor.values) == set(written)
    assert len(survivor.values) == len(set(survivor.values))
    assert not any(value.startswith(b"shared") for value in set(cut_off.values) & set(survivor.values))


def test_a_member_moves_to_the_other_gateway_in_its_bootstrap_list(wadi, start_gateway):
    topic, group = wadi.new_topic(partitions=4), unique("group")
    doomed, spare = start_gateway(), start_gateway()
    spare.kill()
    with Confluent(f"{doomed.address},{spare.address}", group, topic, **{"session.timeout.ms": 45_000}) as member:
        written = write_round(wadi, topic, b"first")
        wait_for_commits(wadi, group, 5)
        generation = wadi.call("GET", f"/v1/groups/{group}/classic")["state"]["generation"]
        doomed.kill()
        start_gateway(port=spare.port)
        written += write_round(wadi, topic, b"second")
        wait_for_commits(wadi, group, 10)
        assert wadi.call("GET", f"/v1/groups/{group}/classic")["state"]["generation"] == generation
    assert sorted(member.values) == sorted(written)


def test_cooperative_members_hand_over_half_and_take_it_back(wadi, gateway, start_gateway):
    topic, group = wadi.new_topic(partitions=4), unique("group")
    cooperative = {"partition.assignment.strategy": "cooperative-sticky"}
    with Confluent(gateway, group, topic, **cooperative) as first:
        written = write_round(wadi, topic, b"first")
        wait_for_commits(wadi, group, 5)
        with Confluent(start_gateway().address, group, topic, **cooperative) as second:
            wait_for_shares(first, second)
            written += write_round(wadi, topic, b"second")
            wait_for_commits(wadi, group, 10)
        wait_for_shares(first)
    assert sorted(first.values + second.values) == sorted(written)


def test_kcat_goes_on_from_the_offsets_that_the_group_has(wadi, gateway):
    topic, group = wadi.new_topic(), unique("group")
    wadi.write(topic, [Record(None, b"%d" % n) for n in range(4)])
    wadi.call("POST", f"/v1/groups/{group}/reset", {"topic": topic, "to": {"offset": 2}})
    assert run_kcat(gateway, "-G", group, "-e", topic) == b"2\n3\n"
    assert wadi.committed(group) == {0: 4}


def test_offsets_and_their_metadata_are_kept_without_joining(wadi, gateway):
    partition = kafka.TopicPartition(wadi.new_topic(), 0)
    wadi.write(partition.topic, [Record(None, b"")] * 7)
    consumer = kafka.KafkaConsumer(bootstrap_servers=gateway, group_id=unique("group"), enable_auto_commit=False)
    with contextlib.closing(consumer):
        assert consumer.committed(partition) is None
        consumer.commit({partition: kafka.OffsetAndMetadata(7, "halfway", -1)})
        assert consumer.committed(partition, metadata=True)[:2] == (7, "halfway")
        with pytest.raises(kafka.errors.OffsetOutOfRangeError):
            consumer.commit({partition: kafka.OffsetAndMetadata(8, "", -1)})
        assert consumer.committed(partition) == 7


def test_groups_are_listed_described_and_deleted(wadi, gateway):
    topic, group = wadi.new_topic(partitions=4), unique("group")
    admin = AdminClient({"bootstrap.servers": gateway})
    states = confluent_kafka.ConsumerGroupState

    def listed(**options):
        return {one.group_id for one in admin.list_consumer_groups(**options).result().valid}

    with Confluent(gateway, group, topic, **{"client.id": "billing"}):
        write_round(wadi, topic, b"first")
        wait_for_commits(wadi, group, 5)
        assert group in listed(states={states.STABLE}) - listed(states={states.EMPTY})
        described = admin.describe_consumer_groups([group])[group].result()
        [member] = described.members
        assert (described.state, described.partition_assignor, member.client_id) == (states.STABLE, "range", "billing")
        assert {one.partition for one in member.assignment.topic_partitions} == PARTITIONS
        assert {one["member"] for one in wadi.call("GET", f"/v1/groups/{group}")["partitions"]} == {member.member_id}
        with pytest.raises(confluent_kafka.KafkaException, match="NON_EMPTY_GROUP"):
            admin.delete_consumer_groups([group])[group].result()

    offsets = admin.list_consumer_group_offsets([confluent_kafka.ConsumerGroupTopicPartitions(group)])[group].result()
    assert {one.partition: one.offset for one in offsets.topic_partitions} == dict.fromkeys(PARTITIONS, 5)
    assert admin.describe_consumer_groups([group])[group].result().state == states.EMPTY
    admin.delete_consumer_groups([group])[group].result()
    assert group not in listed()
    assert admin.describe_consumer_groups([group])[group].result().state == states.DEAD


def test_a_group_that_polls_over_http_is_described_too(wadi, gateway):
    topic, group = wadi.new_topic(partitions=4), unique("group")
    wadi.call("POST", f"/v1/groups/{group}/poll", {"topics": [topic], "member": "curl"})
    admin = AdminClient({"bootstrap.servers": gateway})
    [member] = admin.describe_consumer_groups([group])[group].result().members
    assert (member.member_id, {one.partition for one in member.assignment.topic_partitions}) == ("curl", PARTITIONS)
