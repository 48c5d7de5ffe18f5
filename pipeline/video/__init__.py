"""Decoding a file into windows, each of seven frames with their audio."""
