"""Copies each example out of the checkout with its README's own commands, and builds it there.

The applications are then deployed beside Wadi on MiniStack. Wadi's functions are those that `sam build` made, or the
binaries in `WADI_TEST_FUNCTIONS`. `sam`, `ruff`, `mypy`, `npm` and `cargo` must be on the path.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import boto3
import deploy
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from environment import point_at_stand_in

ROOT = Path(__file__).resolve().parents[2]


def shell(script, directory, **settings):
    command = ["bash", "-ec", script]
    done = subprocess.run(
        command, cwd=directory, env=os.environ | settings, capture_output=True, text=True, timeout=900, check=False
    )
    assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def first_commands(example):
    return (ROOT / "examples" / example / "README.md").read_text().split("```sh\n")[1].split("```")[0]


def wait_until(condition, what):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.5)


@pytest.fixture(scope="session", autouse=True)
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    point_at_stand_in(port)
    os.environ["no_proxy"] = "127.0.0.1,localhost"
    os.environ.update(npm_config_audit="false", npm_config_prefer_offline="true")
    return port


@pytest.fixture(scope="session")
def wadi(port, tmp_path_factory):
    """The outputs of the stack `wadi`."""
    log = tmp_path_factory.mktemp("stand-in") / "log"
    command = [sys.executable, ROOT / "infra/local/standin.py", "--port", str(port)]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as stand_in:
        try:
            wait_until(lambda: "Running on" in log.read_text(), "MiniStack listens")
            binaries = os.environ.get("WADI_TEST_FUNCTIONS")
            parameters = ["TriggerArns=arn:aws:lambda:*:000000000000:function:shop-*", "PaceMs=0"]
            deploy.deploy("wadi", parameters, binaries and Path(binaries).resolve())
            yield deploy.describe("wadi")["outputs"]
        finally:
            stand_in.terminate()


@pytest.fixture(scope="session", params=["python", "typescript"])
def application(request, tmp_path_factory):
    """The language, and the folder of its built copy."""
    language, directory = request.param, tmp_path_factory.mktemp(request.param)
    # Packing a client writes in its folder, so it is packed from a copy too.
    for part in ["clients", "examples"]:
        ignored = shutil.ignore_patterns("node_modules", "dist", ".*_cache", ".venv")
        shutil.copytree(ROOT / part / language, directory / "wadi" / part / language, ignore=ignored)
    template = directory / "wadi/examples" / language / "template.yaml"
    template.write_text(re.sub(r"python3\.\d+", f"python3.{sys.version_info.minor}", template.read_text()))
    # With no index, the build would fail if it looked for the client on PyPI.
    commands = first_commands(language).replace("sam build", "PIP_NO_INDEX=1 sam build")
    shell(commands, directory, WADI=str(directory / "wadi"))
    shutil.rmtree(directory / "wadi")
    return language, directory / "shop"


def test_an_application_passes_its_linter_and_type_checker(application):
    language, directory = application
    checks = {
        "python": "ruff check --line-length 120 src\n"
        "python3 -m venv .venv && .venv/bin/pip install --no-index -r src/requirements.txt\n"
        "mypy --strict --python-executable .venv/bin/python src",
        "typescript": "npm run check",
    }
    shell(checks[language], directory)


def post(url, body):
    """The status of a signed request."""
    request = AWSRequest("POST", url, {"Content-Type": "application/json"}, body.encode())
    SigV4Auth(boto3.Session().get_credentials(), "lambda", "us-east-1").add_auth(request)
    try:
        with urllib.request.urlopen(
            urllib.request.Request(url, request.data, dict(request.headers)), timeout=120
        ) as reply:
            return reply.status
    except urllib.error.HTTPError as error:
        return error.code


def printed(function):
    logs = boto3.client("logs")
    try:
        events = logs.filter_log_events(logGroupName=f"/aws/lambda/{function}")["events"]
    except logs.exceptions.ResourceNotFoundException:
        return ""
    return "\n".join(event["message"] for event in events)


def test_an_order_goes_through_a_deployed_application(wadi, application):
    language, directory = application
    stack = f"shop-{language}"
    shell(
        f"sam deploy --stack-name {stack} --s3-bucket wadi-packages --capabilities CAPABILITY_IAM"
        f" --parameter-overrides ProducerPolicyArn={wadi['ProducerPolicyArn']}",
        directory,
    )
    shop = deploy.describe(stack)
    url = shop["outputs"]["OrdersUrl"]
    assert url.startswith(os.environ["AWS_ENDPOINT_URL"])

    for bad in ["", "{", "null", "[]", '{"customer": "ann"}', '{"customer": 7, "item": "tea"}']:
        assert post(url, bad) == 400, bad
    assert post(url, json.dumps({"customer": "zoë", "item": "tea"})) == 201, printed(shop["resources"]["Accept"])
    wait_until(lambda: re.search("shipping .tea. to .zoë.", printed(shop["resources"]["Ship"])), "it is shipped")


def test_a_copy_of_the_rust_subscriber_has_the_dependencies_that_ci_builds_it_with(tmp_path):
    shell(first_commands("subscriber"), tmp_path, WADI=str(ROOT))
    tree = "cargo tree --offline -p wadi-example-subscriber --edges normal,build --prefix none --format '{p} {f}'"
    copied, original = (shell(tree, where).splitlines() for where in [tmp_path / "subscriber", ROOT])
    assert str(tmp_path) in copied[0]
    assert copied[1:] == original[1:]
