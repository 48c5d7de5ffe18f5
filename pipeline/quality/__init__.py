"""Judging a corpus and its labelers: verification, the teacher check, drift and the report."""
