"""Readers of the four benchmarks that the paper uses, in their own layouts, with gaze turned to our axes."""

from trainer.benchmarks.cave import read_cave
from trainer.benchmarks.dgw import read_dgw
from trainer.benchmarks.gaze360 import read_gaze360
from trainer.benchmarks.mpii import read_mpii

READERS = {"gaze360": read_gaze360, "mpii": read_mpii, "cave": read_cave, "dgw": read_dgw}
