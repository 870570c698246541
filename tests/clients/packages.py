"""Builds each client's package from a copy of its source, and installs it as a user would.

Each is installed twice: `plain` with nothing else, and `aws` with the libraries that IAM needs.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
CLIENTS = HERE.parents[1] / "clients"
NPM_FLAGS = ["--no-audit", "--no-fund", "--prefer-offline"]


def run(directory, *command):
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"


def copy_source(language, directory):
    leftovers = shutil.ignore_patterns("node_modules", "dist", "*.tgz", ".*_cache", "__pycache__")
    return shutil.copytree(CLIENTS / language, directory / "source", ignore=leftovers)


def install_python(directory):
    source = copy_source("python", directory)
    run(directory, sys.executable, "-m", "pip", "wheel", "--no-deps", source)
    (wheel,) = directory.glob("*.whl")
    shutil.rmtree(source)
    for name, extras in [("plain", ""), ("aws", "[aws]")]:
        project = shutil.copytree(HERE / "drivers/python", directory / name)
        run(project, sys.executable, "-m", "venv", "--without-pip", "venv")
        run(project, sys.executable, "-m", "pip", "--python", "venv", "install", f"{wheel}{extras}")


def install_typescript(directory):
    source = copy_source("typescript", directory)
    run(source, "npm", "ci", *NPM_FLAGS)
    run(source, "npm", "pack", "--pack-destination", directory)
    (package,) = directory.glob("*.tgz")
    locked = json.loads((source / "package-lock.json").read_text())["packages"]
    peers = [f"{name}@{locked[f'node_modules/{name}']['version']}" for name in locked[""]["peerDependencies"]]
    for name, extras in [("plain", []), ("aws", peers)]:
        project = shutil.copytree(HERE / "drivers/typescript", directory / name)
        run(project, "npm", "install", "--prefix", ".", *NPM_FLAGS, package, *extras)
    # The driver is compiled against the installed package, so it uses the types that ship.
    tools = source / "node_modules"
    run(directory / "plain", tools / ".bin/tsc", "--typeRoots", tools / "@types")
    shutil.copy(directory / "plain/driver.mjs", directory / "aws")
    shutil.rmtree(source)
