"""Deploys handler.py, its role and its bucket to the stand-in, all under the given name. It prints the ARN."""

import io
import json
import sys
import zipfile
from pathlib import Path

import boto3

name, here = sys.argv[1], Path(__file__).resolve().parent
packages = next(here.parents[1].glob(".tools/powertools/lib/*/site-packages"), None)
if not packages:
    sys.exit("Powertools is missing: run `infra/install-tools powertools`")
code = io.BytesIO()
with zipfile.ZipFile(code, "w") as archive:
    archive.write(here / "handler.py", "handler.py")
    for path in [*packages.glob("aws_lambda_powertools/**/*.py"), packages / "typing_extensions.py"]:
        archive.write(path, path.relative_to(packages))


def allowing(**statement):
    return json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **statement}]})


iam = boto3.client("iam")
boto3.client("s3").create_bucket(Bucket=name)
trust = allowing(Principal={"Service": "lambda.amazonaws.com"}, Action="sts:AssumeRole")
role = iam.create_role(RoleName=name, AssumeRolePolicyDocument=trust)["Role"]["Arn"]
policy = allowing(Action="s3:PutObject", Resource=f"arn:aws:s3:::{name}/*")
iam.put_role_policy(RoleName=name, PolicyName=name, PolicyDocument=policy)
function = boto3.client("lambda").create_function(
    FunctionName=name,
    Runtime="python3.12",
    Role=role,
    Handler="handler.handle",
    Code={"ZipFile": code.getvalue()},
    Timeout=60,
    Environment={"Variables": {"BUCKET": name}},
)
print(function["FunctionArn"])
