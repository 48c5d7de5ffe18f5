"""Labelling still pictures through the same crop, JPEG and labelling code as a build."""
