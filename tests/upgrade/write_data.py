"""Has a release write a data directory, and keeps it with what that release read back.

Usage: python3 tests/upgrade/write_data.py WADI_BINARY crates/cli/tests/fixtures/data-RELEASE.tar.gz
"""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

ADMIN_KEY = "fixture"
TOPICS = {
    "plain": "--partitions 3 --journals 2",
    "express": "--tier express",
    "inline": "--tier inline",
    "table": "--cleanup compact --tombstone-retention 36500d",
}
READS = [
    *(f"consume {topic} --until-end --output json" for topic in [*TOPICS, "q.dead"]),
    *(f"topic describe {topic} --json" for topic in TOPICS),
    "topic list --json",
    "key list --json",
    "queue describe q --json",
    "consume plain --group g --until-end --output json",
]


@contextmanager
def serving(binary, data, *flags):
    command = [binary, "dev", "--listen", "127.0.0.1:0", "--data", data, "--admin-key", ADMIN_KEY, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        url = re.search(r"http://\S+", server.stderr.readline())[0]

        def wadi(line, text=""):
            command = [binary, *line.split(), "--url", url, "--api-key", ADMIN_KEY]
            return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout

        try:
            yield wadi
        finally:
            server.kill()


def produce(wadi, batch, prefix):
    headers = [{"key": "h", "value": "é"}]
    records = [{"key": f"{prefix}{n}", "value": [batch, n], "headers": headers} for n in range(6)]
    lines = "\n".join(map(json.dumps, [*records, {"key": f"{prefix}-deleted", "value": None}]))
    for topic in TOPICS:
        wadi(f"produce {topic} --format records --producer-name p", lines)


def main(binary, archive):
    with tempfile.TemporaryDirectory() as directory:
        data, copy = Path(directory, "data"), Path(directory, "copy")
        # First what is merged, compacted and trimmed, and then what is not.
        with serving(binary, data, "--grace", "1s", "--maintain-every", "200ms") as wadi:
            for topic, flags in TOPICS.items():
                wadi(f"topic create {topic} --retention forever {flags}")
            produce(wadi, 0, "k")
            produce(wadi, 1, "k")
            time.sleep(10)
        with serving(binary, data) as wadi:
            produce(wadi, 2, "new")
            wadi("topic truncate inline -p 0 --before 2")
            wadi("consume plain --group g -n 5")
            wadi("queue create q --topic express")
            wadi("topic alter q.dead --retention forever")
            wadi("consume express --queue q -n 3")
            wadi("topic create gone")
            wadi("topic delete gone")
            key = wadi("key create reader --allow consume:plain").strip()
        # A read can change the data.
        shutil.copytree(data, copy)
        with serving(binary, copy) as wadi:
            reads = {line: wadi(line) for line in READS}
        (data / "expected.json").write_text(json.dumps({"admin_key": ADMIN_KEY, "key": key, "reads": reads}, indent=1))
        with tarfile.open(archive, "w:gz") as tar:
            tar.add(data, ".", filter=lambda member: member.replace(uname="", gname="", uid=0, gid=0, deep=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
