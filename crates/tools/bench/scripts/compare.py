"""Wadi beside its peers on one MinIO. Prints a line of JSON for each contender in each round.

Contenders take turns, each in an empty bucket. Each is killed between writing and reading, so a read
comes from MinIO, and fails unless every acknowledged record is there.
"""

import argparse
import base64
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from servers import ENVIRONMENT, MINIO, Server, bucket, enter_private_network, minio, serve

Row = dict[str, Any]
Start = Callable[[str, Path], AbstractContextManager[list[Server]]]

PORT, KAFKA_PORT = 7420, 9092
URL, BROKER = f"http://127.0.0.1:{PORT}", f"127.0.0.1:{KAFKA_PORT}"
MEGABYTES = 400
KEY = "bench"
SASL = ["security.protocol=SASL_PLAINTEXT", "sasl.mechanisms=PLAIN", "sasl.username=any", f"sasl.password={KEY}"]
# Tansu sleeps for part of a fetch's wait even when it has records, so a short wait is the fair setting.
BACKLOG_SETTINGS = ["-X", "fetch.wait.max.ms=10", "-X", "max.partition.fetch.bytes=8388608"]


@contextmanager
def wadi(name: str, directory: Path) -> Iterator[list[Server]]:
    with serve(["wadi", "dev", "--bucket", name, "--data", name], PORT, directory) as server:
        yield [server]


@contextmanager
def s2_lite(flush: str, name: str, directory: Path) -> Iterator[list[Server]]:
    command = ["s2-lite", "--bucket", name, "--port", str(PORT)]
    with serve(command, PORT, directory, SL8_FLUSH_INTERVAL=flush) as server:
        yield [server]


@contextmanager
def gateway(name: str, directory: Path) -> Iterator[list[Server]]:
    with wadi(name, directory) as servers, serve(["wadi", "gateway"], KAFKA_PORT, directory) as server:
        yield [*servers, server]


@contextmanager
def wadi_serve(name: str, directory: Path) -> Iterator[list[Server]]:
    command = ["wadi", "serve", "--bucket", name, "--data", name, "--kafka", BROKER, "--admin-key", KEY]
    # It opens this port after Kafka's.
    with serve(command, PORT, directory) as server:
        yield [server]


@contextmanager
def tansu(name: str, directory: Path) -> Iterator[list[Server]]:
    listener = f"tcp://{BROKER}"
    settings = {"LISTENER_URL": listener, "ADVERTISED_LISTENER_URL": listener, "STORAGE_ENGINE": f"s3://{name}/"}
    with serve(["tansu", "broker"], KAFKA_PORT, directory, AWS_ENDPOINT=MINIO, **settings) as server:
        yield [server]


def run(*command: str) -> bytes:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, env=ENVIRONMENT, timeout=900).stdout


def metered(servers: list[Server], megabytes: float, work: Callable[[], Row]) -> Row:
    """Adds the servers' processor time, which other programs disturb less than they do the clock."""
    before = sum(server.cpu_seconds() for server in servers)
    figures = work()
    spent = sum(server.cpu_seconds() for server in servers) - before
    return {**figures, "cpu_seconds_per_gb": spent * 1000 / megabytes}


def drive(system: str, url: str, phase: str, requests: int, *flags: str) -> Row:
    figures: Row = json.loads(run("wadi-bench", "drive", system, url, phase, "--requests", str(requests), *flags))
    return figures


def http_round(system: str, start: Start, name: str, directory: Path, store: Server) -> Row:
    load = partial(drive, system, f"{MINIO}/{name}" if system == "bucket" else URL)
    with start(name, directory) as servers:
        load("create", 0)
        append = metered([store, *servers], MEGABYTES, lambda: load("append", MEGABYTES))
    with start(name, directory) as servers:
        read = metered([store, *servers], MEGABYTES, lambda: load("read", MEGABYTES))
        steady = load("append", 1000, "--records", "10", "--rate", "200")
    return {"append": append, "read": read, "steady": steady}


def timed(command: list[str], records: int | None = None) -> Row:
    start = time.monotonic()
    lines = run(*command).count(b"\n")
    if records is not None and lines != records:
        raise SystemExit(f"error: {command[0]} read {lines} records of {records}")
    return {"mb_per_second": MEGABYTES / (time.monotonic() - start)}


def kafka_round(system: str, start: Start, name: str, directory: Path, store: Server) -> Row:
    records, file = MEGABYTES * 1000, directory / "records.txt"
    if not file.exists():
        file.write_bytes(b"".join(base64.b64encode(random.randbytes(750)) + b"\n" for _ in range(records)))
    create = ["tansu" if system == "tansu" else "wadi", "topic", "create", "bench", "--partitions", "4"]
    create += ["--broker", f"tcp://{BROKER}"] if system == "tansu" else []
    kcat = ["kcat", "-q", "-b", BROKER, "-t", "bench"]
    if system == "serve":
        create += ["--api-key", KEY]
        kcat += [word for setting in SASL for word in ("-X", setting)]
    produce = [*kcat, "-P", "-X", "acks=all", "-X", "enable.idempotence=true", "-l", str(file)]
    consume = [*kcat, "-C", "-o", "beginning", "-c", str(records), "-X", "fetch.queue.backoff.ms=10"]
    reads = {"read": [*consume, *BACKLOG_SETTINGS], "untuned_read": consume}
    if system == "http":
        produce = ["wadi", "produce", "bench", str(file), "--compression", "none"]
        reads = {"read": ["wadi", "consume", "bench", "--from", "earliest", "--until-end"]}
    with start(name, directory) as servers:
        run(*create)
        phases = {"append": metered([store, *servers], MEGABYTES, partial(timed, produce))}
    for phase, command in reads.items():
        with start(name, directory) as servers:
            phases[phase] = metered([store, *servers], MEGABYTES, partial(timed, command, records))
    return phases


# A title, the program that it needs, the protocol that it speaks, and how to start it.
CONTENDERS: dict[str, list[tuple[str, str, str, Start]]] = {
    "peers": [
        ("wadi dev", "wadi", "wadi", wadi),
        ("s2-lite", "s2-lite", "s2", partial(s2_lite, "50ms")),
        ("s2-lite, 5 ms flush", "s2-lite", "s2", partial(s2_lite, "5ms")),
        ("bare PUTs and GETs", "minio", "bucket", lambda _name, _directory: nullcontext([])),
    ],
    "gateway": [
        ("kcat to wadi serve", "kcat", "serve", wadi_serve),
        ("kcat to wadi gateway", "kcat", "gateway", gateway),
        ("kcat to Tansu", "tansu", "tansu", tansu),
        ("wadi produce and consume", "wadi", "http", wadi),
    ],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparison", choices=CONTENDERS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="SYSTEM", help="run just these, such as: serve tansu")
    args = parser.parse_args()
    systems = [system for _, _, system, _ in CONTENDERS[args.comparison]]
    if unknown := set(args.only or ()) - set(systems):
        parser.error(f"--only takes {', '.join(systems)}, not {', '.join(sorted(unknown))}")
    enter_private_network()
    contenders = []
    for title, program, system, start in CONTENDERS[args.comparison]:
        if args.only and system not in args.only:
            continue
        if shutil.which(program):
            contenders.append((title, system, start))
        else:
            print(f"SKIPPED: {title}, because {program} is not on PATH", file=sys.stderr)
    one_round = http_round if args.comparison == "peers" else kafka_round
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wadi-bench-")))
        store = stack.enter_context(minio(directory))
        for turn, (title, system, start) in enumerate(contenders * args.rounds):
            with bucket(f"turn-{turn}", public=system == "bucket") as name:
                load_average = os.getloadavg()[0]
                figures = one_round(system, start, name, directory, store)
                print(json.dumps({"contender": title, "load_average": load_average, **figures}), flush=True)


if __name__ == "__main__":
    main()
