"""Changed copies of the source, which build on the dependencies that are already compiled."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()


def working_tree() -> dict[str, bytes]:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    return {name: (ROOT / name).read_bytes() for name in names if (ROOT / name).is_file()}


def edited(source: bytes, old: str, new: str) -> bytes:
    """Ignores how `old` is laid out, so that reformatting does not strand an edit."""
    pattern = r"\s*".join(map(re.escape, old.split()))
    changed, count = re.subn(pattern, lambda _: new, source.decode())
    if count != 1:
        raise SystemExit(f"{old!r} occurs {count} times, not once")
    return changed.encode()


def write_copy(name: str, files: dict[str, bytes]) -> Path:
    """Leaves unchanged files alone, so that a second run rebuilds little.

    The copy gets a version and a binary name of its own. Cargo would otherwise take its output for the original's.
    """
    files = files | {
        "Cargo.toml": re.sub(rb'(?m)^(version = "[^"]+)', rb"\1+" + name.encode(), files["Cargo.toml"], count=1),
        "crates/cli/Cargo.toml": files["crates/cli/Cargo.toml"].replace(b'"wadi"', f'"wadi-{name}"'.encode()),
    }
    directory = TARGET / "copies" / name
    for path, content in files.items():
        copy = directory / path
        if not copy.exists() or copy.read_bytes() != content:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
    for copy in list(directory.rglob("*")):
        if copy.is_file() and copy.relative_to(directory).as_posix() not in files:
            copy.unlink()
    return directory


def cargo(directory: Path, *args: str) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"CARGO_TARGET_DIR": str(TARGET), "RUST_BACKTRACE": "0"}
    return subprocess.run(["cargo", *args], cwd=directory, env=environment, capture_output=True, text=True, check=False)
