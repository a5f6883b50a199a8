"""A fit whose rows and sums stay on Ray workers."""
