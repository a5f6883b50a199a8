"""Finding the nearest centroids, or rows, of many rows at once."""
