"""Scenarios that every client must pass, each installed from its package in a directory outside the checkout.

They need `WADI_BIN`, npm, and `infra/install-tools scenarios ministack sam`. The stack's functions are those that `sam build` made,
or the ones in the directory `WADI_TEST_FUNCTIONS`.
"""

import fcntl
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from dev import Dev
from driver import Driver
from packages import install_python, install_typescript
from proxy import Proxy
from stack import Stack

DRIVERS = {
    "python": ("python", ["venv/bin/python", "blocking.py"]),
    "asyncio": ("python", ["venv/bin/python", "asynchronous.py"]),
    "typescript": ("typescript", ["node", "driver.mjs"]),
}


def pytest_addoption(parser):
    parser.addoption("--installed", type=Path, metavar="DIR", help="keep the installed clients there for later runs")


def pytest_sessionstart():
    if not os.path.isfile(os.environ.get("WADI_BIN", "")):
        raise pytest.UsageError("set WADI_BIN to the wadi binary")
    if not shutil.which("npm"):
        raise pytest.UsageError("npm is not on the path")
    os.environ["no_proxy"] = "127.0.0.1,localhost"
    for name in ["WADI_URL", "WADI_KEY", "WADI_STACK", "PYTHONPATH", "NODE_PATH"]:
        os.environ.pop(name, None)


@pytest.fixture(scope="session")
def installed(request, tmp_path_factory, worker_id):
    """The first of xdist's workers to need it installs for all."""
    own = tmp_path_factory.getbasetemp()
    directory = request.config.getoption("installed") or (own if worker_id == "master" else own.parent) / "installed"
    directory.mkdir(exist_ok=True)
    with (directory / "lock").open("w") as lock, ThreadPoolExecutor() as threads:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "done").exists():
            python = threads.submit(install_python, directory / "python")
            install_typescript(directory / "typescript")
            python.result()
            (directory / "done").touch()
    return directory


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack")) as stack:
        stack.deploy()
        yield stack


@pytest.fixture
def dev(tmp_path):
    with Dev(tmp_path) as dev:
        yield dev


@pytest.fixture
def proxy(dev):
    with Proxy(dev.port) as proxy:
        yield proxy


@pytest.fixture
def make_driver(installed):
    runs = []

    def make(name, project="plain", **environment):
        language, command = DRIVERS[name]
        return Driver(command, installed / language / project, environment, runs)

    yield make
    for run in runs:
        run.kill()


@pytest.fixture(params=DRIVERS)
def language(request):
    return request.param


@pytest.fixture
def client(make_driver, language, proxy):
    """Each client in turn. It has no AWS library, and reaches `dev` through `proxy`."""
    return make_driver(language, WADI_URL=proxy.url)


@pytest.fixture
def clients(make_driver, proxy):
    return [make_driver(name, WADI_URL=proxy.url) for name in DRIVERS]
