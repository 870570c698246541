"""`wadi dev`, and plain HTTP calls to it with which the tests check the clients."""

import json

from harness import Server, Wadi


class Dev(Wadi):
    def __init__(self, directory, key=None):
        self._arguments = [directory, "dev", *(["--admin-key", key] if key else [])]
        self.server = Server(*self._arguments)
        super().__init__(self.server, key)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.__exit__()

    def restart(self):
        """With SIGKILL, on the same port and files."""
        self.server.__exit__()
        self.server = Server(*self._arguments, port=self.port)

    def fill(self, topic, numbers, partitions=1):
        """Number n goes to partition n % partitions."""
        records = [{"value": n, "partition": n % partitions} for n in numbers]
        self.call("POST", f"/v1/topics/{topic}/records", {"records": records})

    def filled(self, count, partitions=1, **settings):
        topic = self.new_topic(partitions=partitions, **settings)
        if count:
            self.fill(topic, range(count), partitions)
        return topic

    def new_queue(self, topic, **settings):
        self.call("PUT", "/v1/queues/q", {"topic": topic, **settings})
        return "q"

    def numbers(self, topic, partition=0):
        return [json.loads(value) for value in self.values(topic, partition)]
