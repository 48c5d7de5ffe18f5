"""From shards to batches: which rows there are, in what order they come, and their decoding."""
