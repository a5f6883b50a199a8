"""k-means by e-means: running averages over batches, with a shrinking step and revival of wasted clusters."""
