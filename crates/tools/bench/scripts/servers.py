"""Starts and stops servers. Fixed ports are for use inside a network namespace that has only loopback."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

MINIO_PORT = 9000
MINIO = f"http://127.0.0.1:{MINIO_PORT}"
USER, SECRET = "test", "testtest"
ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "AWS_ACCESS_KEY_ID": USER,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": MINIO,
    "AWS_ENDPOINT_URL_S3": MINIO,
    "AWS_ALLOW_HTTP": "true",
    "RUST_LOG": "error",
}


@dataclass
class Server:
    process: subprocess.Popen[bytes]

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def enter_private_network() -> None:
    """s2-lite listens on every interface, and cannot be told otherwise."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("error: run this through reproduce.py, or under `unshare --net`")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serve(command: list[str], port: int, directory: Path, **variables: str) -> Iterator[Server]:
    """Ends the server with SIGKILL, so that only what it made durable is left."""
    log = directory / f"{port}.log"
    with log.open("ab") as output:
        environment = {**ENVIRONMENT, "HOME": str(directory), **variables}
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment, cwd=directory)
    try:
        deadline = time.monotonic() + 120
        while not is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"error: {command[0]} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.05)
        yield Server(process)
    finally:
        process.kill()
        process.wait()


@contextmanager
def minio(directory: Path) -> Iterator[Server]:
    command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{MINIO_PORT}", str(directory / "minio")]
    variables = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with serve(command, MINIO_PORT, directory, **variables) as server:
        yield server


def call_minio(method: str, path: str, *arguments: str) -> None:
    signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{USER}:{SECRET}"]
    signing += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    command = ["curl", "-fsS", "--retry", "8", "-X", method, *signing, *arguments, f"{MINIO}/{path}"]
    subprocess.run(command, check=True, env=ENVIRONMENT, stdout=subprocess.DEVNULL)


@contextmanager
def bucket(name: str, public: bool = False) -> Iterator[str]:
    call_minio("PUT", name)
    if public:
        actions, objects = ["s3:GetObject", "s3:PutObject"], f"arn:aws:s3:::{name}/*"
        grant = {"Effect": "Allow", "Principal": "*", "Action": actions, "Resource": objects}
        call_minio("PUT", f"{name}?policy=", "-d", json.dumps({"Version": "2012-10-17", "Statement": [grant]}))
    yield name
    call_minio("DELETE", name, "-H", "x-minio-force-delete: true")
    # The next contender must not pay for this one's writes.
    os.sync()
