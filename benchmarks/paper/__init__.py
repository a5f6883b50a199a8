"""The claims of the e-means paper, measured again at a size that takes minutes."""
