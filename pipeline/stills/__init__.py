"""Labelling still images through the same crop, JPEG and labelling code as a build."""
