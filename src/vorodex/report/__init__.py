"""Measurements on a user's own rows, and the two pages: the report of `vorodex eval`, and the playground."""
