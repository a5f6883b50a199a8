import pytest


@pytest.fixture
def through_lists(monkeypatch):
    """Batches on indexes as small as the tests' would go to exact search, and leave the lists untested."""
    from vorodex.index import querying

    usual = querying._tiles_are_faster
    monkeypatch.setattr(
        querying, "_tiles_are_faster", lambda snapshot, effort, n: effort.exhaustive and usual(snapshot, effort, n)
    )
