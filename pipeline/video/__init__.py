"""Decoding: a file in, windows of seven pictures with their own sound out."""
