"""What the two Python drivers share: their arguments, input and output."""

import json
import sys
from contextlib import contextmanager

from wadi_client import NewRecord, Reject, WadiError


def parse(line):
    def untagged(value):
        if "$bytes" in value:
            return bytes.fromhex(value["$bytes"])
        return int(value["$int"]) if "$int" in value else value

    return json.loads(line, object_hook=untagged)


def read():
    line = sys.stdin.readline()
    return parse(line) if line else None


def emit(**event):
    print(json.dumps(event, default=lambda raw: {"$bytes": raw.hex()}), flush=True)


def shown(record):
    return {name: getattr(record, name) for name in ["partition", "offset", "key", "value", "headers"]}


@contextmanager
def reporting(kind):
    try:
        yield
    except WadiError as error:
        facts = {name: getattr(error, name) for name in ["code", "retriable", "written"]}
        emit(**{kind: facts | {"actual_offset": error.facts.get("actual_offset"), "message": str(error)}})
    except (ImportError, HandlerError) as error:
        emit(**{kind: {"message": str(error)}})


class HandlerError(Exception):
    pass


def is_held(record):
    emit(start=shown(record))
    if record.value not in HELD:
        return False
    HELD.remove(record.value)
    emit(held=shown(record))
    return True


def conclude(record, verdict):
    if verdict == "fail" or record.value in FAILING:
        raise HandlerError("the handler failed")
    if verdict == "reject":
        raise Reject("no such customer")
    emit(done=shown(record))


def outputs(record, topics):
    return [NewRecord(record.value, topic=topic, partition=record.partition) for topic in topics]


COMMAND, OPTIONS = sys.argv[1], parse(sys.argv[2])
CLIENT, SECONDS = OPTIONS.pop("client", {}), OPTIONS.pop("seconds", 0)
HELD, FAILING = OPTIONS.pop("hold", []), OPTIONS.pop("failing", [])
