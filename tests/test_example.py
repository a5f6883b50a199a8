import runpy
import shutil
import sys
import sysconfig
from pathlib import Path


def test_real_text_is_found_by_meaning(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for module in ("shutil", "difflib", "heapq", "calendar"):
        shutil.copy(Path(sysconfig.get_path("stdlib"), f"{module}.py"), tmp_path)

    def answers(*words):
        monkeypatch.setattr(sys, "argv", ["search_text.py", *words])
        runpy.run_path(str(Path(__file__).parents[1] / "examples" / "search_text.py"), run_name="__main__")
        return [line.split()[1].rstrip(":") for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]

    found = answers("remove a folder and all that is in it", "does February have 29 days?", "--folder", ".")
    assert found[0] == "shutil.rmtree" and found[3].startswith("calendar.")
    for module in tmp_path.glob("*.py"):
        module.unlink()
    found = answers("remove a folder", "--module", "heapq", "--folder", ".")  # from the saved index
    assert [name.split(".")[0] for name in found] == ["heapq"] * 3
