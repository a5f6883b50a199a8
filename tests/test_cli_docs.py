import re
import shlex
from pathlib import Path

from test_cli import facts, folder, run

from vorodex.cli.app import app

__all__ = ["folder", "run"]  # fixtures

PAGE = (Path(__file__).parents[1] / "docs" / "command-line.md").read_text("utf-8")


def run_examples(run, on_ray):
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})
    lines = re.findall(r"^vorodex (.*)", PAGE, re.MULTILINE)
    return [run(*shlex.split(line)).out for line in lines if ("--ray" in line) == on_ray]


def test_the_commands_in_the_manual_run(run):
    run_examples(run, on_ray=False)
    assert facts(run("info pages.vdx").out)["Rows"] == "1,999"


def test_the_manual_lists_every_command():
    commands = {command.name or command.callback.__name__ for command in app.registered_commands}
    assert set(re.findall(r"^\| `vorodex (\w+)", PAGE, re.MULTILINE)) == commands
