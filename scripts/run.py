#!/usr/bin/env python3
"""Set up .venv in this checkout if need be, then run one task in it. Needs only Python and pip."""

import argparse
import importlib.util
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"

TASKS = {
    "demo": [["vorodex", "demo"]],
    "test": [["pytest"]],
    "lint": [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]],
}


def call(*command: object) -> None:
    if status := subprocess.call([str(word) for word in command], cwd=ROOT):
        sys.exit(status)


def programs_in(environment: Path) -> Path:
    return environment / ("Scripts" if os.name == "nt" else "bin")


def create_environment(folder: Path) -> list[object]:
    """Returns the command of the pip that installs in it."""
    has_own_pip = importlib.util.find_spec("ensurepip") is not None  # Debian's Python comes without it
    venv.create(folder, with_pip=has_own_pip, symlinks=os.name != "nt")
    python = programs_in(folder) / "python" if has_own_pip else sys.executable
    return [python, "-m", "pip", "--disable-pip-version-check", *([] if has_own_pip else ["--python", folder])]


def set_up(for_development: bool) -> None:
    """Install the checkout, unless that has been done for this very pyproject.toml."""
    stamp = VENV / ("installed-dev" if for_development else "installed")
    wanted = bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing Vorodex and its dependencies in {VENV}", file=sys.stderr)
    call(*create_environment(VENV), "install", "--quiet", "--editable", ".[dev]" if for_development else ".")
    stamp.write_bytes(wanted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to `vorodex demo` or pytest")
    given = parser.parse_args()
    if given.task == "lint" and given.arguments:
        parser.error("lint takes no arguments")
    set_up(for_development=given.task != "demo")
    for program, *arguments in TASKS[given.task]:
        call(programs_in(VENV) / program, *arguments, *given.arguments)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
