"""Decoding a file into windows, each with a chunk's frames and their audio."""
