"""A client for Wadi, a Kafka-style log with no brokers."""

from typing import TYPE_CHECKING, Any

from ._client import Client
from ._consumer import Consumer
from ._errors import Reject, WadiError
from ._producer import Delivery, Producer
from ._queue import Settled
from ._records import NewRecord, Placement, QueueRecord, Record
from .handlers import records, trigger_handler, verify_webhook

__all__ = [
    "AsyncClient",
    "AsyncConsumer",
    "AsyncDelivery",
    "AsyncProducer",
    "Client",
    "Consumer",
    "Delivery",
    "NewRecord",
    "Placement",
    "Producer",
    "QueueRecord",
    "Record",
    "Reject",
    "Settled",
    "WadiError",
    "records",
    "trigger_handler",
    "verify_webhook",
]

if TYPE_CHECKING:
    from ._async import AsyncClient, AsyncConsumer, AsyncDelivery, AsyncProducer
else:

    def __getattr__(name: str) -> Any:
        # Importing asyncio would lengthen every cold start.
        if name in __all__:
            from . import _async

            return getattr(_async, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
