"""Runs a client's driver program, which does what its standard input says and prints what happens.

Both streams are lines of JSON, in which `{"$bytes": HEX}` stands for bytes and `{"$int": DIGITS}` for an integer
that JavaScript would round. `drivers/python/blocking.py` describes the commands.
"""

import json
import os
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

from harness import PATIENCE_SECONDS, wait_until


def tagged(value):
    match value:
        case bytes():
            return {"$bytes": value.hex()}
        case int() if abs(value) >= 2**53:
            return {"$int": str(value)}
        case dict():
            return {name: tagged(item) for name, item in value.items()}
        case list() | tuple():
            return [tagged(item) for item in value]
    return value


def untagged(value):
    if "$bytes" in value:
        return bytes.fromhex(value["$bytes"])
    return int(value["$int"]) if "$int" in value else value


class Run:
    """One process. `events` grows as it prints."""

    def __init__(self, command, directory, environment):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        self.process = subprocess.Popen(command, cwd=directory, env=os.environ | environment, **pipes)
        self.events = []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.process.stdout:
            self.events.append(json.loads(line, object_hook=untagged))

    def tell(self, *messages):
        self.process.stdin.writelines(json.dumps(tagged(message)) + "\n" for message in messages)
        self.process.stdin.flush()

    def all(self, kind):
        return [event[kind] for event in self.events if kind in event]

    def values(self, kind="done"):
        return [record["value"] for record in self.all(kind)]

    def until(self, condition, what):
        wait_until(lambda: condition() or not self._reader.is_alive(), what)
        assert condition(), f"the driver ended before {what}: {self.events[-3:]}"

    def wait_for(self, kind, count=1):
        self.until(lambda: len(self.all(kind)) >= count, f"it printed {count} of {kind!r}")
        return self.all(kind)[count - 1]

    def wait(self):
        """Ends its input. It must then exit by itself, so a client that leaves a thread or a timer behind fails."""
        self.process.stdin.close()
        assert self.process.wait(PATIENCE_SECONDS) == 0, self.events[-3:]
        self._reader.join()
        return self

    def finish(self):
        assert self.wait().all("error") == []
        return self

    def stop(self):
        self.process.terminate()
        return self.finish()

    def error(self):
        (error,) = self.wait().all("error")
        return error

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._reader.join()


@dataclass(frozen=True)
class Driver:
    command: list[str]
    directory: Path
    environment: dict[str, str]
    runs: list[Run]

    def start(self, command, *messages, environment=None, **options):
        arguments = [*self.command, command, json.dumps(tagged(options))]
        run = Run(arguments, self.directory, self.environment | (environment or {}))
        self.runs.append(run)
        run.tell(*messages)
        return run

    def run(self, command, *messages, **options):
        return self.start(command, *messages, **options).finish()

    def fail(self, command, *messages, **options):
        return self.start(command, *messages, **options).error()
