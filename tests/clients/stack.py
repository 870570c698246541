"""MiniStack on loopback, with Wadi's stack deployed behind IAM."""

import json
import os
import socket
import subprocess
from pathlib import Path

import boto3
from environment import point_at_stand_in
from harness import unique, wait_until

ROOT = Path(__file__).resolve().parents[2]
PYTHON = ROOT / ".tools/ministack/bin/python"


class Stack:
    name = "wadi"

    def __init__(self, directory):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self._log = directory / "standin.log"
        point_at_stand_in(self._port)
        self._environment = os.environ | {
            "PATH": f"{ROOT}/.tools/sam/bin:{os.environ['PATH']}",
            "TMPDIR": str(directory),
        }
        with self._log.open("w") as log:
            command = [PYTHON, ROOT / "infra/local/standin.py", f"--port={self._port}"]
            self._stand_in = subprocess.Popen(command, stdout=log, stderr=log, env=self._environment)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stand_in.terminate()
        self._stand_in.wait()

    def deploy(self):
        wait_until(lambda: "Running on" in self._log.read_text(), "MiniStack listens")
        command = [PYTHON, ROOT / "infra/local/deploy.py", f"--port={self._port}", f"--stack={self.name}"]
        if functions := os.environ.get("WADI_TEST_FUNCTIONS"):
            command.append(f"--binaries={os.path.abspath(functions)}")
        self.outputs = json.loads(subprocess.check_output(command, env=self._environment))["outputs"]

    def role(self, policy):
        """The environment of a Lambda function whose role has one of the stack's managed policies."""
        iam, name = boto3.client("iam"), unique("role")
        trust = {"Effect": "Allow", "Principal": {"AWS": "*"}, "Action": "sts:AssumeRole"}
        document = json.dumps({"Version": "2012-10-17", "Statement": [trust]})
        arn = iam.create_role(RoleName=name, AssumeRolePolicyDocument=document)["Role"]["Arn"]
        iam.attach_role_policy(RoleName=name, PolicyArn=self.outputs[f"{policy}PolicyArn"])
        session = boto3.client("sts").assume_role(RoleArn=arn, RoleSessionName="test")["Credentials"]
        return {
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": session["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": session["SecretAccessKey"],
            "AWS_SESSION_TOKEN": session["SessionToken"],
        }
