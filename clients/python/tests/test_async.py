import asyncio

import pytest

from wadi_client import AsyncClient, Client, WadiError


def test_it_has_every_method():
    assert {name for name in dir(Client) if name[0] != "_"} == {name for name in dir(AsyncClient) if name[0] != "_"}


def test_a_pipeline(url, topic, group):
    async def double(record):
        await asyncio.sleep(0)
        yield record.value * 2

    async def main():
        async with AsyncClient(url) as wadi:
            await wadi.send(topic, 0)
            async with wadi.producer(buffer_bytes=2000) as producer:
                deliveries = await asyncio.gather(*(producer.send(topic, n) for n in range(1, 100)))
                assert [(await delivery).offset for delivery in deliveries] == list(range(1, 100))
            await wadi.create_topic(group)
            await wadi.transform(topic, double, group=group, to=group, until_end=True)
            return [record.value async for record in wadi.consume(group, until_end=True)]

    assert asyncio.run(main()) == list(range(0, 200, 2))


def test_a_failed_record_raises_on_leaving(url, topic):
    async def main():
        async with AsyncClient(url).producer() as producer:
            await producer.send(topic, 1, partition=5)

    with pytest.raises(WadiError, match="unknown_partition"):
        asyncio.run(main())


def test_break_leaves_the_group(wadi, url, topic, group, values):
    async def main():
        async for record in AsyncClient(url).consume(topic, group=group):
            if record.value == 1:
                break

    wadi.send_batch(topic, range(3))
    asyncio.run(main())
    assert wadi.describe_group(group)["members"] == []
    assert values(topic, group=group) == [1, 2]


def test_a_cancelled_wait_loses_nothing(url, topic, group):
    async def main():
        wadi = AsyncClient(url)
        async with wadi.consume(topic, group=group) as consumer:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(anext(consumer), 0.3)
            await wadi.send_batch(topic, ["a", "b"])
            return [(await anext(consumer)).value for _ in range(2)]

    assert asyncio.run(main()) == ["a", "b"]


def test_cancelling_a_worker_cancels_its_handler_and_releases_the_record(wadi, url, topic, group):
    async def main():
        is_stuck = asyncio.Event()

        async def handle(record):
            if record.value == 1:
                is_stuck.set()
                await asyncio.Event().wait()

        worker = asyncio.create_task(AsyncClient(url).work(group, handle))
        await is_stuck.wait()
        worker.cancel()
        with pytest.raises(asyncio.CancelledError):
            await worker

    wadi.create_queue(group, topic)
    wadi.send_batch(topic, range(2))
    asyncio.run(main())
    assert [record.value for record in wadi.receive(group)] == [1]
