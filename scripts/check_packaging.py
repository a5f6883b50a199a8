#!/usr/bin/env python3
"""Install the last commit as users do, in clean environments outside the checkout, and run it. Takes some minutes.

wheel   builds a wheel, installs it, and runs the demo with the install folder and the home read-only
git     the same from `pip install git+file://...`
lowest  installs the lowest version of each dependency that pyproject.toml allows, and runs the tests that use them
"""

import argparse
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from run import ROOT, create_environment, programs_in

TEST_TOOLS = ["pytest", "hypothesis", "pandas", "polars"]
CORE_TESTS = ["test_files*.py", "test_cli.py", "test_cli_tables.py", "test_kmeans.py", "test_index_filters.py"]
WITHOUT_OVERRIDE = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]  # root writes anywhere


def call(*command: object, **options: object) -> None:
    subprocess.run([str(word) for word in command], check=True, **options)


def clone(folder: Path) -> Path:
    call("git", "clone", "--quiet", ROOT, folder / "source")
    return folder / "source"


def check_wheel(folder: Path) -> None:
    pip = create_environment(folder / "env")
    call(*pip, "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, clone(folder))
    shutil.rmtree(folder / "source", ignore_errors=True)
    call(*pip, "install", "--quiet", *folder.glob("*.whl"))
    run_read_only(folder)


def check_git(folder: Path) -> None:
    call(*create_environment(folder / "env"), "install", "--quiet", f"git+{clone(folder).as_uri()}")
    run_read_only(folder)


def check_lowest(folder: Path) -> None:
    source = clone(folder)
    declared = tomllib.loads((source / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    lowest = [requirement.replace(">=", "==") for requirement in declared]
    call(*create_environment(folder / "env"), "install", "--quiet", source, *lowest, *TEST_TOOLS)
    tests = [path for pattern in CORE_TESTS for path in sorted(source.glob(f"tests/{pattern}"))]
    call(programs_in(folder / "env") / "pytest", "-q", *tests, cwd=source)


def run_read_only(folder: Path) -> None:
    (home := folder / "home").mkdir()
    programs = programs_in(folder / "env")
    (package,) = (folder / "env").rglob("site-packages/vorodex")
    shipped = subprocess.check_output(["git", "ls-tree", "-r", "--name-only", "HEAD:src/vorodex"], cwd=ROOT, text=True)
    if missing := [name for name in shipped.splitlines() if not (package / name).exists()]:
        sys.exit(f"not installed: {', '.join(missing)}")
    paths = [folder, *folder.rglob("*")]
    for path in paths:
        if not path.is_symlink():
            path.chmod(0o555 if path.stat().st_mode & stat.S_IXUSR else 0o444)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    env |= dict.fromkeys(["HOME", "USERPROFILE", "LOCALAPPDATA"], str(home))
    limits = WITHOUT_OVERRIDE if sys.platform == "linux" and not os.getuid() else []
    call(*limits, programs / "vorodex", "demo", "--rows", 30_000, cwd=home, env=env)
    if os.name == "posix" and (written := set(folder.rglob("*")) - set(paths)):
        sys.exit(f"the folders were not read-only: {min(written)} is new")


CHECKS = {"wheel": check_wheel, "git": check_git, "lowest": check_lowest}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", nargs="?", choices=CHECKS, help="default: all")
    chosen = parser.parse_args().check
    os.environ.pop("PYTHONPATH", None)
    for name in [chosen] if chosen else CHECKS:
        with tempfile.TemporaryDirectory(prefix="vorodex-") as folder:
            CHECKS[name](Path(folder))
        print(f"{name}: passed", flush=True)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(str(error))
