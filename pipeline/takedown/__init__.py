"""Removing videos and single chunks from a corpus for good."""
