"""Tables, in files and in memory, read as Arrow columns: which of those are vectors, and what their cells mean."""
