"""The asyncio client. It runs the blocking client's steps on threads, so the two cannot differ."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextvars
import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Mapping
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, TypeVar

from ._client import Client
from ._consumer import Consumer
from ._producer import Delivery, Producer, stamped
from ._records import Headers, Key, Placement, Record
from ._stop import Stop, Stopped, ambient, following

P = ParamSpec("P")
T = TypeVar("T")
W = TypeVar("W")

# The loop's own pool is small, and a few long polls would fill it. Threads start only as they are needed.
_threads = concurrent.futures.ThreadPoolExecutor(256, "wadi")


async def _in_thread(step: Callable[[], T], stop: Stop | None = None) -> T:
    """Cancellation sets `stop`, which breaks off the step's request."""
    try:
        return await asyncio.get_running_loop().run_in_executor(_threads, contextvars.copy_context().run, step)
    except asyncio.CancelledError:
        if stop:
            stop.set()
        raise


async def _to_the_end(step: Callable[[], T], interrupt: Callable[[], object] = lambda: None) -> T:
    """Cancellation calls `interrupt`, and then waits while the step commits, settles or leaves."""
    running = asyncio.get_running_loop().run_in_executor(_threads, contextvars.copy_context().run, step)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        interrupt()
        await running
        raise


def _call(method: Callable[Concatenate[Client, P], T]) -> Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(self: AsyncClient, /, *args: P.args, **options: P.kwargs) -> T:
        stop = Stop()

        def step() -> T:
            ambient.set(stop)
            return method(self._client, *args, **options)

        return await _in_thread(step, stop)

    return call


def _loop(method: Callable[Concatenate[Client, P], T]) -> Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]:
    """For a method that calls the caller's function until it is stopped. That function runs on the event loop."""

    @functools.wraps(method)
    async def call(self: AsyncClient, /, *args: P.args, **options: P.kwargs) -> T:
        bound = inspect.signature(method).bind(self._client, *args, **options)
        name = "handler" if "handler" in bound.arguments else "function"
        bridge = _Bridge(bound.arguments[name])
        with following(bound.arguments.get("stop")) as bridge.stop:
            bound.arguments.update({name: bridge, "stop": bridge.stop})
            return await _to_the_end(lambda: method(*bound.args, **bound.kwargs), bridge.cancel)

    return call


class _Bridge:
    """Calls a function on the event loop, from a thread."""

    stop: Stop

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function, self._loop = function, asyncio.get_running_loop()
        self._task: asyncio.Task[Any] | None = None
        self._is_cancelled = False

    def __call__(self, record: Record) -> Any:
        try:
            return asyncio.run_coroutine_threadsafe(self._run(record), self._loop).result()
        except concurrent.futures.CancelledError:
            if self._is_cancelled:
                raise Stopped from None
            raise

    async def _run(self, record: Record) -> Any:
        if self._is_cancelled:
            raise Stopped
        self._task = asyncio.current_task()
        result = self._function(record)
        if inspect.isasyncgen(result):
            return [output async for output in result]
        if inspect.isgenerator(result):
            return list(result)
        return await result if inspect.isawaitable(result) else result

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._task:
            self._task.cancel()
        self.stop.set()


def _wrapped(
    method: Callable[Concatenate[Client, P], T], wrap: Callable[[T], W]
) -> Callable[Concatenate[AsyncClient, P], W]:
    @functools.wraps(method)
    def call(self: AsyncClient, /, *args: P.args, **options: P.kwargs) -> W:
        return wrap(method(self._client, *args, **options))

    return call


class AsyncDelivery:
    """One record's fate. Awaiting it sends the record now, and gives its partition and offset."""

    __slots__ = ("_delivery",)

    def __init__(self, delivery: Delivery) -> None:
        self._delivery = delivery

    def done(self) -> bool:
        return self._delivery.done()

    async def result(self) -> Placement:
        if not self.done():
            loop, is_done = asyncio.get_running_loop(), asyncio.Event()

            def wake() -> None:
                # The loop may have closed since.
                with suppress(RuntimeError):
                    loop.call_soon_threadsafe(is_done.set)

            self._delivery._producer._when_done(self._delivery._batch, wake)
            await is_done.wait()
        return self._delivery.result()

    def __await__(self) -> Generator[Any, None, Placement]:
        return self.result().__await__()


class AsyncProducer:
    """`Producer`, for asyncio."""

    def __init__(self, producer: Producer) -> None:
        self._producer = producer
        # It is fair, so sends that wait for room keep their order.
        self._turn = asyncio.Lock()

    async def send(
        self,
        topic: str,
        value: Any,
        *,
        key: Key = None,
        headers: Headers | None = None,
        partition: int | None = None,
        partition_key: str | None = None,
        timestamp: int | None = None,
    ) -> AsyncDelivery:
        """Adds a record to the next request. It waits only while the buffer is full."""
        record = stamped(topic, value, key, headers, partition, partition_key, timestamp)
        async with self._turn:
            while (delivery := self._producer._offer(topic, record)) is None:
                await _in_thread(lambda: self._producer._wait_for_room(len(record)))
        return AsyncDelivery(delivery)

    async def flush(self) -> None:
        """Waits for every record sent so far. Raises if any has failed since the last flush."""
        known = self._producer._reported
        await _in_thread(self._producer._drain)
        self._producer._report(known)

    async def close(self) -> None:
        await _to_the_end(self._producer.close)

    async def __aenter__(self) -> AsyncProducer:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncConsumer:
    """`Consumer`, for `async for`. Inside `async with` it has left its group by the end of the block."""

    def __init__(self, consumer: Consumer) -> None:
        self._consumer, self._is_managed = consumer, False
        self._waiting: asyncio.Future[Record | None] | None = None

    async def __aiter__(self) -> AsyncGenerator[Record, None]:
        if self._waiting is None:
            self._consumer._begin_loop()
        try:
            while record := await self._next():
                yield record
        finally:
            if not self._is_managed:
                await self.close()

    async def __anext__(self) -> Record:
        if record := await self._next():
            return record
        if not self._is_managed:
            await self.close()
        raise StopAsyncIteration

    async def _next(self) -> Record | None:
        if self._waiting is None:
            if record := self._consumer._source.take():
                return record
            self._waiting = asyncio.get_running_loop().run_in_executor(_threads, self._consumer._wait)
        # A cancelled wait goes on, and the next call gets its record.
        await asyncio.wait([self._waiting])
        waited, self._waiting = self._waiting, None
        return waited.result()

    async def commit(self) -> None:
        """Counts the record in hand as finished, and commits now. Call it before a `break`."""
        # After a cancelled wait, the record in hand is one that the caller has not seen.
        if self._waiting is None:
            await _to_the_end(self._consumer.commit)

    def stop(self) -> None:
        """Ends the loop after the record in hand."""
        self._consumer.stop()

    async def close(self) -> None:
        self.stop()
        await _to_the_end(self._consumer.close)

    async def __aenter__(self) -> AsyncConsumer:
        self._is_managed = True
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncClient:
    """`Client`, for asyncio. It takes the same arguments, and its handlers may be `async`."""

    def __init__(
        self,
        url: str | None = None,
        *,
        key: str | None = None,
        stack: str | None = None,
        endpoints: Mapping[str, str] | None = None,
        session: Any = None,
        region: str | None = None,
        retry_for: float = 60,
        timeout: float = 35,
    ) -> None:
        self._client = Client(
            url,
            key=key,
            stack=stack,
            endpoints=endpoints,
            session=session,
            region=region,
            retry_for=retry_for,
            timeout=timeout,
        )

    producer = _wrapped(Client.producer, AsyncProducer)
    consume = _wrapped(Client.consume, AsyncConsumer)
    transform = _loop(Client.transform)
    work = _loop(Client.work)

    close = _call(Client.close)
    send = _call(Client.send)
    send_batch = _call(Client.send_batch)
    append = _call(Client.append)
    get = _call(Client.get)
    receive = _call(Client.receive)
    settle = _call(Client.settle)
    create_topic = _call(Client.create_topic)
    describe_topic = _call(Client.describe_topic)
    list_topics = _call(Client.list_topics)
    alter_topic = _call(Client.alter_topic)
    delete_topic = _call(Client.delete_topic)
    describe_group = _call(Client.describe_group)
    list_groups = _call(Client.list_groups)
    delete_group = _call(Client.delete_group)
    create_queue = _call(Client.create_queue)
    describe_queue = _call(Client.describe_queue)
    list_queues = _call(Client.list_queues)
    redrive_queue = _call(Client.redrive_queue)
    delete_queue = _call(Client.delete_queue)
    create_trigger = _call(Client.create_trigger)
    describe_trigger = _call(Client.describe_trigger)
    list_triggers = _call(Client.list_triggers)
    alter_trigger = _call(Client.alter_trigger)
    pause_trigger = _call(Client.pause_trigger)
    resume_trigger = _call(Client.resume_trigger)
    redrive_trigger = _call(Client.redrive_trigger)
    delete_trigger = _call(Client.delete_trigger)
    token = _call(Client.token)
    endpoints = _call(Client.endpoints)

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
