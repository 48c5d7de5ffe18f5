"""Evaluates a checkpoint on its corpus, on the benchmarks, and against its ablations."""
