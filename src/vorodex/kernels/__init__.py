"""Compiled loops. They check no bounds: callers size the arrays, and validate what was loaded."""
