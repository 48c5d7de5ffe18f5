"""Repairing a corpus that has lost files, or that holds one recording in two splits."""
