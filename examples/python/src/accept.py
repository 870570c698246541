"""Takes an order over HTTP, and answers once Wadi has stored it."""

import json
import os
from typing import Any

from wadi_client import Client

wadi = Client(retry_for=10, timeout=10)


def handler(event: dict[str, Any], context: object) -> dict[str, Any]:
    try:
        order = json.loads(event["body"])
        customer, item = order["customer"], order["item"]
    except (ValueError, KeyError, TypeError):
        customer = item = None
    if not (isinstance(customer, str) and isinstance(item, str)):
        return {"statusCode": 400, "body": "An order is JSON with a customer and an item."}
    wadi.send(os.environ["TOPIC"], {"item": item}, key=customer)
    return {"statusCode": 201}
