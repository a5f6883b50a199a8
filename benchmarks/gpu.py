"""Everything that needs a GPU, within eight minutes: the GPU tests, then a race at each size."""

import argparse
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from .environment import HOME

ROOT = Path(__file__).resolve().parents[1]
JOBS = ["1000000x128x16384", "1000000x768x16384", "10000000x128x65536"]
SECONDS, TEST_SECONDS = 465, 170


def stage(name: str, arguments: list[str], seconds: float) -> bool:
    """In a process of its own, so that a crash or a hang on the GPU costs only this stage."""
    print(f"\n# {name}", flush=True)
    try:
        return subprocess.run([sys.executable, "-u", "-m", *arguments], cwd=ROOT, timeout=seconds).returncode == 0
    except subprocess.TimeoutExpired:
        print(f"\n{name}: stopped after {seconds:.0f} s", flush=True)
        return False


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("jobs", nargs="*", default=JOBS, help="rows x dimensions x clusters")
    parser.add_argument("--out", type=Path, default=HOME / "results", help="folder for the tables")
    parser.add_argument("--no-tests", action="store_true")
    given, deadline = parser.parse_args(), time.monotonic() + SECONDS

    from vorodex.cluster.devices import opened

    try:
        opened("cuda")
    except (ImportError, RuntimeError) as error:
        sys.exit(str(error))
    tests = ["pytest", "-q", "--tb=short", "tests/test_gpu_kernels.py", "tests/test_gpu_fit.py"]
    tests += ["-n", "6"] if find_spec("xdist") else []  # most of their time goes on compiling
    passed = {} if given.no_tests else {"tests": stage("tests", tests, TEST_SECONDS)}
    for number, job in enumerate(given.jobs):
        share = (deadline - time.monotonic()) / (len(given.jobs) - number)
        passed[job] = stage(job, ["benchmarks.gpu_race", job, str(given.out.resolve())], share)
    if failed := [name for name, good in passed.items() if not good]:
        sys.exit(f"failed or stopped: {', '.join(failed)}")


if __name__ == "__main__":
    main()
