"""The stages of a build and a relabel, as plain functions."""
