"""Removing videos from a corpus for good."""
