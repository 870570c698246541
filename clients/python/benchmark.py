"""Writes and reads the sample with this client, and with kafka-python through `wadi gateway`.

Usage: WADI_BIN=target/release/wadi python clients/python/benchmark.py [--copies N] [--rounds N] [--no-offsets]
"""

import argparse
import gzip
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from wadi_client import Client

SAMPLE = Path(__file__).parents[2] / "samples/flights.ndjson.gz"
PARTITIONS = 8
# kafka-python's defaults, and the settings that suit a log with Wadi's latency.
KAFKA_SETTINGS: dict[str, tuple[dict[str, int], dict[str, int]]] = {
    "kafka-python": ({}, {}),
    "kafka-python, tuned": ({"batch_size": 512 * 1024, "linger_ms": 100}, {"max_poll_records": 10_000}),
}

Rows = list[dict[str, Any]]


@contextmanager
def serve(directory: str, *arguments: str) -> Iterator[str]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WADI_")}
    command = [os.path.abspath(os.environ["WADI_BIN"]), *arguments, "--listen", "127.0.0.1:0"]
    log = Path(directory, f"{arguments[0]}.log")
    with log.open("w") as output, subprocess.Popen(command, stderr=output, cwd=directory, env=environment) as process:
        try:
            while not (found := re.search(r"(127\.0\.0\.1:\d+) with ", log.read_text())):
                if process.poll() is not None:
                    raise SystemExit(log.read_text())
                time.sleep(0.05)
            yield found[1]
        finally:
            process.kill()


def wadi_write(url: str, offsets: bool, topic: str, rows: Rows) -> int:
    with Client(url).producer(offsets=offsets) as producer:
        deliveries = [producer.send(topic, row, key=row["tailnum"] or "") for row in rows]
    return sum(delivery.done() for delivery in deliveries)


def wadi_read(url: str, is_group: bool, topic: str, rows: Rows) -> int:
    records = Client(url).consume(topic, group=topic if is_group else None, until_end=True)
    return sum("flight" in record.value for record in records)


def kafka_write(address: str, settings: dict[str, int], topic: str, rows: Rows) -> int:
    producer = KafkaProducer(bootstrap_servers=address, acks="all", enable_idempotence=True, **settings)
    encode = json.JSONEncoder(separators=(",", ":")).encode
    futures = [producer.send(topic, encode(row).encode(), key=(row["tailnum"] or "").encode()) for row in rows]
    producer.close()
    return sum(future.succeeded() for future in futures)


def kafka_read(address: str, settings: dict[str, int], topic: str, rows: Rows) -> int:
    consumer = KafkaConsumer(bootstrap_servers=address, auto_offset_reset="earliest", **settings)
    consumer.assign([TopicPartition(topic, partition) for partition in range(PARTITIONS)])
    count = 0
    while count < len(rows):
        for messages in consumer.poll(timeout_ms=1000).values():
            count += sum("flight" in json.loads(message.value) for message in messages)
    consumer.close()
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=50, help="how often the sample is repeated")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-offsets", action="store_true", help="ask for no record's partition and offset")
    options = parser.parse_args()
    rows = [json.loads(line) for line in gzip.decompress(SAMPLE.read_bytes()).splitlines()] * options.copies
    times: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as directory,
        serve(directory, "dev") as address,
        serve(directory, "gateway", "--url", url := f"http://{address}") as gateway,
    ):
        clients: dict[str, dict[str, Callable[[str, Rows], int]]] = {
            "wadi-client": {
                "write": partial(wadi_write, url, not options.no_offsets),
                "read": partial(wadi_read, url, False),
                "read in a group": partial(wadi_read, url, True),
            }
        }
        for name, (writing, reading) in KAFKA_SETTINGS.items():
            clients[name] = {
                "write": partial(kafka_write, gateway, writing),
                "read": partial(kafka_read, gateway, reading),
            }
        for number, name in enumerate(list(clients) * options.rounds):
            Client(url).create_topic(topic := f"flights-{number}", partitions=PARTITIONS)
            for job, run in clients[name].items():
                wall, cpu = time.perf_counter(), time.process_time()
                if (count := run(topic, rows)) != len(rows):
                    raise SystemExit(f"{name} could {job} {count} of {len(rows)} records")
                times[name, job].append((time.perf_counter() - wall, time.process_time() - cpu))
    print(f"{len(rows):,} records, medians of {options.rounds} rounds")
    for (name, job), rounds in times.items():
        wall, cpu = map(statistics.median, zip(*rounds))
        print(f"{name:20} {job:16} {len(rows) / wall:9,.0f} records/s {cpu / len(rows) * 1e6:6.1f} µs of CPU each")


if __name__ == "__main__":
    main()
