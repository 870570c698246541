"""Measures what `sam build` made: each function's zip, its start, and its memory at the largest requests.

It needs Linux, and infra/local/standin.py on the given port. With --sizes it needs neither, and fails if a zip is
too large.
"""

import argparse
import base64
import gzip
import json
import random
import re
import statistics
import sys
import time
import uuid
import zlib
from collections.abc import Callable
from pathlib import Path

import boto3
from deploy import BUILD, ROOT
from environment import point_at_stand_in
from runtime import Function

MIB = 1 << 20
ZIP_BYTES_MAX = 8_000_000
STARTS = 15
NDJSON = {"content-type": "application/x-ndjson"}
Work = Callable[[Function], object]


def binary(name: str) -> Path:
    return BUILD / f"{name.title()}Function" / "bootstrap"


def function(name: str, stores: dict[str, str]) -> Function:
    """With the allocator's settings that the template gives produce."""
    tunables = dict(re.findall(r"(GLIBC_TUNABLES): (\S+)", (ROOT / "template.yaml").read_text()))
    return Function(binary(name), stores | tunables if name == "produce" else stores)


def make_stores() -> dict[str, str]:
    name = f"measure-{uuid.uuid4().hex[:8]}"
    boto3.client("s3").create_bucket(Bucket=name)
    boto3.client("kinesis").create_stream(StreamName=name, ShardCount=1)
    boto3.client("dynamodb").create_table(
        TableName=name,
        BillingMode="PAY_PER_REQUEST",
        AttributeDefinitions=[{"AttributeName": key, "AttributeType": "S"} for key in ("pk", "sk")],
        KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}, {"AttributeName": "sk", "KeyType": "RANGE"}],
    )
    stores = dict.fromkeys(["WADI_BUCKET", "WADI_TABLE", "WADI_STREAM", "WADI_METRICS_STACK"], name)
    return {**stores, "WADI_ACCESS": "iam"}


def admin_heavily(admin: Function) -> None:
    admin.request("PUT", "/v1/topics/large", {"partitions": 4, "fanout": True})
    admin.request("PUT", "/v1/topics/wide", {"partitions": 1000, "journals": 32})
    admin.request("GET", "/v1/topics/wide")


def produce_heavily(produce: Function) -> None:
    """Each limit in turn: bytes, records, bytes once decompressed, and headers."""
    noise = random.Random(1)
    lines = b"".join(b'"%s"\n' % base64.b64encode(noise.randbytes(762)) for _ in range(4096))
    tiny = b'{"records":[%s]}' % b",".join(b'{"key":"%06d","value":"%013d"}' % (n, n) for n in range(100_000))
    packed = gzip.compress(b"".join(b'"%0157d"\n' % n for n in range(100_000)), 1)
    record = b'{"value":"%s","headers":{%s}}' % (b"x" * 140, b",".join([b'"a":""'] * 5))
    headed = gzip.compress(b'{"records":[%s]}' % b",".join([record] * 80_000), 1)
    produce.request("POST", "/v1/topics/large/records", headed, {"content-encoding": "gzip"})
    for _ in range(4):
        produce.request("POST", "/v1/topics/large/records", lines, NDJSON)
        produce.request("POST", "/v1/topics/large/records", tiny)
        produce.request("POST", "/v1/topics/large/records", packed, {**NDJSON, "content-encoding": "gzip"})


def drain_bodies(drain: Function, bodies: list[str]) -> None:
    event = {"Records": [{"messageId": str(uuid.uuid4()), "body": body} for body in bodies]}
    if drain.invoke(event)["batchItemFailures"]:
        raise RuntimeError("drain left messages unwritten")


def request_of(topic: str, value: str, count: int = 1) -> str:
    return json.dumps({"records": [{"topic": topic, "value": value}] * count}, separators=(",", ":"))


def drain_heavily(drain: Function) -> None:
    """Lambda's 6 MiB of event, as the most messages and then as the most records."""
    for _ in range(4):
        drain_bodies(drain, [request_of("large", "x" * 450)] * 10_000)
        drain_bodies(drain, [request_of("large", "", 25_000)] * 6)


def fetch_heavily(fetch: Function) -> None:
    for partition in fetch.request("GET", "/v1/topics/large/offsets")["partitions"]:
        offset, path = 0, f"/v1/topics/large/partitions/{partition['partition']}/records"
        while offset < partition["end_offset"]:
            offset = fetch.request("GET", f"{path}?offset={offset}&max_bytes={4 * MIB}")["next_offset"]


def poll_heavily(groups: Function) -> None:
    poll = {"topics": ["large"], "max_bytes": 4 * MIB, "lease_ms": 300_000}
    while True:
        reply = groups.request("POST", "/v1/groups/all/poll", poll)
        if "cursor" in poll and not any(partition["records"] for partition in reply["partitions"]):
            return
        poll["cursor"] = reply["cursor"]


def maintain_heavily(maintain: Function) -> None:
    maintain.environment["WADI_GRACE_SECONDS"] = "10"
    time.sleep(10)
    if maintain.invoke({})["bytes_written"] < 64 * MIB:
        raise RuntimeError("maintain left the topic unmerged")


# A small real call, and the heaviest work. Each function works on what those before it left.
FUNCTIONS: dict[str, tuple[Work, Work]] = {
    "admin": (lambda admin: admin.request("PUT", "/v1/topics/small", {"partitions": 1}), admin_heavily),
    "produce": (lambda produce: produce.request("POST", "/v1/topics/small/records", b"1", NDJSON), produce_heavily),
    "fetch": (lambda fetch: fetch.request("GET", "/v1/topics/small/partitions/0/records?offset=14"), fetch_heavily),
    "groups": (lambda groups: groups.request("GET", "/v1/groups"), poll_heavily),
    "drain": (lambda drain: drain_bodies(drain, [request_of("small", "1")]), drain_heavily),
    "bridge": (lambda bridge: bridge.invoke({}), lambda bridge: bridge.invoke({})),
    "maintain": (lambda maintain: maintain.invoke({}), maintain_heavily),
}


def start_ms(name: str, stores: dict[str, str], work: Work) -> float:
    times = []
    for _ in range(STARTS):
        with function(name, stores) as cold:
            started = time.perf_counter()
            work(cold)
            times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=4566)
    parser.add_argument("--sizes", action="store_true")
    options = parser.parse_args()
    # The triggers' worker and dispatcher are one binary.
    zipped = {name: len(zlib.compress(binary(name).read_bytes())) for name in [*FUNCTIONS, "worker", "resources"]}
    if options.sizes:
        print("\n".join(f"{name}: {size / 1e6:.1f} MB zipped" for name, size in zipped.items()))
        sys.exit("a function's zip is over 8 MB" if max(zipped.values()) > ZIP_BYTES_MAX else 0)

    point_at_stand_in(options.port)
    light, heavy = make_stores(), make_stores()
    print("| Function | Zip, MB | Start to first reply, ms | Peak memory, MB |\n|---|---|---|---|")
    for name, (small_call, heavy_work) in FUNCTIONS.items():
        start = start_ms(name, light, small_call)
        with function(name, heavy) as busy:
            heavy_work(busy)
            peak = busy.peak_bytes()
        print(f"| {name} | {zipped[name] / 1e6:.1f} | {start:.0f} | {peak / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    main()
