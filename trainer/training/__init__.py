"""A training run: its folder, its Lightning module, and its processes."""
