"""Gets each customer's orders in order. An order can come again, and does if this raises."""

from wadi_client import Record, trigger_handler


@trigger_handler
def handler(record: Record) -> None:
    print(f"shipping {record.value['item']!r} to {record.key!r}")
