"""Drives `Client`. Usage: blocking.py COMMAND OPTIONS, where OPTIONS is a JSON object. The other drivers match it.

`client` holds the client's own options. Every handler takes `seconds` and throws for the values in `failing`. The first
time that it meets a value in `hold`, it waits for a verdict on standard input. SIGTERM asks a loop to stop.
"""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from lines import CLIENT, COMMAND, OPTIONS, SECONDS, conclude, emit, is_held, outputs, read, reporting, shown
from wadi_client import Client, verify_webhook


def handle(record):
    verdict = read() if is_held(record) else None
    time.sleep(SECONDS)
    conclude(record, verdict)
    return verdict


def stopping():
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    return stop


def send(wadi, topic):
    for record in iter(read, None):
        emit(placed=wadi.send(topic, **record)[1:])


def append(wadi, topic, expected_offset):
    for offset, record in enumerate(iter(read, None), expected_offset):
        emit(placed=wadi.append(topic, [record["value"]], expected_offset=offset)[0][1:])


def produce(wadi, topic, **options):
    """Takes records, and `{"flush": N}` for N flushes at once. Each record's fate is printed at the end."""
    deliveries = []
    with reporting("error"), wadi.producer(**options) as producer:
        for message in iter(read, None):
            if "flush" not in message:
                deliveries.append(producer.send(topic, **message))
                continue
            with ThreadPoolExecutor() as threads:
                flushes = [threads.submit(producer.flush) for _ in range(message["flush"])]
            emit(flushed=[flush.exception() is None for flush in flushes])
    for delivery in deliveries:
        with reporting("failed"):
            emit(placed=delivery.result()[1:])


def consume(wadi, topic, **options):
    with wadi.consume(topic, **options) as consumer:
        signal.signal(signal.SIGTERM, lambda *_: consumer.stop())
        for record in consumer:
            match handle(record):
                case "break":
                    return
                case "commit":
                    consumer.commit()
                    return
                case "stop":
                    consumer.stop()
        if "group" in options:
            consumer.commit()


def work(wadi, queue, **options):
    wadi.work(queue, handle, stop=stopping(), **options)


def transform(wadi, topic, to, **options):
    def change(record):
        handle(record)
        return outputs(record, to)

    wadi.transform(topic, change, stop=stopping(), **options)


def create_topic(wadi, topic, partitions):
    wadi.create_topic(topic, partitions=partitions)


def create_trigger(wadi, trigger, topic, url):
    emit(secret=wadi.create_trigger(trigger, topic, url=url)["secret"])


def verify(_):
    for delivery in iter(read, None):
        with reporting("refused"):
            emit(verified=[shown(record) for record in verify_webhook(**delivery)])


with reporting("error"), Client(**CLIENT) as client:
    globals()[COMMAND](client, **OPTIONS)
