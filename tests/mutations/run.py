"""Breaks each safety rule in a scratch copy of the source, and checks that the simulation notices.

Usage: python3 tests/mutations/run.py [NAME ...]
       python3 tests/mutations/run.py --check      only sees that each edit still applies
"""

import re
import sys
import tomllib
from pathlib import Path

from scratch import cargo, edited, working_tree, write_copy


def passes(files: dict[str, bytes], package: str, test: str) -> bool:
    done = cargo(write_copy("mutated", files), "test", "--tests", "-p", package, "--", "--exact", test)
    verdict = re.search(rf"^test {re.escape(test)} \.\.\. (ok|FAILED)", done.stdout, re.MULTILINE)
    if verdict is None:
        raise SystemExit(f"{test} did not run:\n{done.stderr[-3000:]}")
    return verdict[1] == "ok"


def main(names: list[str]) -> int:
    rules: dict[str, dict[str, str]] = {}
    for path in sorted(Path(__file__).parent.glob("*.toml")):
        rules |= tomllib.loads(path.read_text())
    sound = working_tree()
    if names == ["--check"]:
        for rule in rules.values():
            edited(sound[rule["file"]], rule["old"], rule["new"])
        print(f"all {len(rules)} mutations apply; none was run")
        return 0
    if unknown := set(names) - set(rules):
        raise SystemExit(f"no such mutation: {', '.join(sorted(unknown))}")
    chosen = {name: rule for name, rule in rules.items() if not names or name in names}
    checks = {name: (rule.get("package", "wadi-simulation"), rule["test"]) for name, rule in chosen.items()}
    for package, test in sorted(set(checks.values())):
        if not passes(sound, package, test):
            raise SystemExit(f"{test} fails with nothing broken")
    missed = 0
    for name, rule in chosen.items():
        broken = sound | {rule["file"]: edited(sound[rule["file"]], rule["old"], rule["new"])}
        caught = not passes(broken, *checks[name])
        missed += not caught
        print(f"{'caught' if caught else 'MISSED'}  {name}  by {rule['test']}", flush=True)
    print(f"{len(chosen) - missed} of {len(chosen)} broken rules were caught")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
