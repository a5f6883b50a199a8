import pytest

from vorodex.progress import progress


@pytest.fixture
def slow(monkeypatch):
    """Treat all work as long."""
    monkeypatch.setattr("vorodex.progress.QUIET_SECONDS", -1)


def test_short_work_draws_nothing(capsys, monkeypatch):
    monkeypatch.setattr("vorodex.progress.QUIET_SECONDS", 3600)
    with progress("Training", 2, True) as advance:
        advance(2)
    assert capsys.readouterr() == ("", "")


def test_hidden_work_draws_nothing(capsys, slow):
    with progress("Training", 2, False) as advance:
        advance(2)
    assert capsys.readouterr() == ("", "")


def test_nested_bars_end_cleanly_after_an_error(capsys, slow):
    with pytest.raises(KeyError), progress("Building [red]", 4, True) as outer:
        with progress("Training", 10, True) as inner:
            inner(10)
        outer(3)
        raise KeyError
    with progress("Saving", 1, True) as advance:
        advance(1)
    out, err = capsys.readouterr()
    building, saving = err.splitlines()
    assert not out
    assert "Building [red]" in building and "75%" in building
    assert "Saving" in saving and "100%" in saving
