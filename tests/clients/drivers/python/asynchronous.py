"""Drives `AsyncClient`, with the commands of blocking.py."""

import asyncio
import signal
import threading

from lines import CLIENT, COMMAND, OPTIONS, SECONDS, conclude, emit, is_held, outputs, read, reporting, shown
from wadi_client import AsyncClient, verify_webhook


async def messages():
    while message := await asyncio.to_thread(read):
        yield message


async def handle(record):
    verdict = await asyncio.to_thread(read) if is_held(record) else None
    await asyncio.sleep(SECONDS)
    conclude(record, verdict)
    return verdict


def stopping():
    stop = threading.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    return stop


async def send(wadi, topic):
    async for record in messages():
        emit(placed=(await wadi.send(topic, **record))[1:])


async def append(wadi, topic, expected_offset):
    async for record in messages():
        emit(placed=(await wadi.append(topic, [record["value"]], expected_offset=expected_offset))[0][1:])
        expected_offset += 1


async def produce(wadi, topic, **options):
    deliveries = []
    with reporting("error"):
        async with wadi.producer(**options) as producer:
            async for message in messages():
                if "flush" not in message:
                    deliveries.append(await producer.send(topic, **message))
                    continue
                flushes = [producer.flush() for _ in range(message["flush"])]
                emit(flushed=[error is None for error in await asyncio.gather(*flushes, return_exceptions=True)])
    for delivery in deliveries:
        with reporting("failed"):
            emit(placed=(await delivery)[1:])


async def consume(wadi, topic, **options):
    async with wadi.consume(topic, **options) as consumer:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, consumer.stop)
        async for record in consumer:
            match await handle(record):
                case "break":
                    return
                case "commit":
                    await consumer.commit()
                    return
                case "stop":
                    consumer.stop()
        if "group" in options:
            await consumer.commit()


async def work(wadi, queue, **options):
    await wadi.work(queue, handle, stop=stopping(), **options)


async def transform(wadi, topic, to, **options):
    async def change(record):
        await handle(record)
        return outputs(record, to)

    await wadi.transform(topic, change, stop=stopping(), **options)


async def create_topic(wadi, topic, partitions):
    await wadi.create_topic(topic, partitions=partitions)


async def create_trigger(wadi, trigger, topic, url):
    emit(secret=(await wadi.create_trigger(trigger, topic, url=url))["secret"])


async def verify(_):
    async for delivery in messages():
        with reporting("refused"):
            emit(verified=[shown(record) for record in verify_webhook(**delivery)])


async def main():
    with reporting("error"):
        async with AsyncClient(**CLIENT) as client:
            await globals()[COMMAND](client, **OPTIONS)


asyncio.run(main())
