"""Races between Vorodex and its peers. `python -m benchmarks --help` lists them."""
