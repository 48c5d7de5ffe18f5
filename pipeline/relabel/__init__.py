"""New label versions from stored chunks: making, comparing, switching and pruning them."""
