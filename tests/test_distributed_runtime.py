"""The Ray that Vorodex starts for itself, in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile

import pytest

SCRIPT = """
import json, os, pathlib, ray
import psutil  # Ray brings it
from vorodex import KMeans, distributed
from vorodex.distributed import runtime

before = dict(os.environ)
model = distributed.fit(KMeans(2, random_state=0), [[0, 0], [0, 2], [9, 0], [9, 2]])
distributed.connect("local")
try:
    distributed.connect("127.0.0.1:" + runtime._report_sink().split(":")[2].strip("/"))
except ValueError as error:
    refusal = str(error)
family = [psutil.Process(), *psutil.Process().children(recursive=True)]
heads = [child.environ() for child in family if {"gcs_server", "raylet"} & {child.name()}]
print(json.dumps({
    "inertia": model.inertia_,
    "refusal": refusal,
    "addresses": [end.ip for child in family for it in child.net_connections() for end in (it.laddr, it.raddr) if end],
    "bootstrap": [pathlib.Path(head["HOME"], "ray_bootstrap_config.yaml").read_text() for head in heads],
    "reports": [[head["RAY_USAGE_STATS_ENABLED"], head["RAY_USAGE_STATS_REPORT_URL"]] for head in heads],
    "changed": [name for name, value in before.items() if os.environ.get(name) != value],
}))
"""


@pytest.fixture
def folder():
    """With a short path, as Ray's sockets need."""
    with tempfile.TemporaryDirectory() as folder:
        yield folder


@pytest.mark.skipif(sys.platform != "linux", reason="reads the sockets and variables of child processes")
def test_a_local_ray_keeps_to_this_machine(folder):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    environment["RAY_TMPDIR"] = folder  # so that it finds no `ray start`
    run = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    seen = json.loads(run.stdout.splitlines()[-1])
    assert seen["inertia"] == 4 and "connected to 'local' already" in seen["refusal"]
    assert len(seen["addresses"]) > 5 and set(seen["addresses"]) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert seen["bootstrap"] == ["{}\n"] * 2
    assert all(enabled == "0" and url.startswith("http://127.0.0.1:") for enabled, url in seen["reports"])
    assert not seen["changed"]
