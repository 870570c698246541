"""Deploys examples/subscriber to the stand-in: STACK BINARY Name=value... It prints the function's name."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import boto3

stack, binary, *parameters = sys.argv[1:]
source = Path(__file__).resolve().parents[2] / "examples" / "subscriber" / "template.yaml"
boto3.client("s3").create_bucket(Bucket=stack)
with tempfile.TemporaryDirectory() as directory:
    with zipfile.ZipFile(Path(directory, "code.zip"), "w") as archive:
        archive.write(binary, "bootstrap")
    Path(directory, "template.yaml").write_text(source.read_text().replace("CodeUri: .", "CodeUri: code.zip"))
    command = ["sam", "deploy", "--stack-name", stack, "--s3-bucket", stack, "--capabilities", "CAPABILITY_IAM"]
    subprocess.run([*command, "--parameter-overrides", *parameters], cwd=directory, stdout=sys.stderr, check=True)
print(boto3.client("cloudformation").describe_stacks(StackName=stack)["Stacks"][0]["Outputs"][0]["OutputValue"])
