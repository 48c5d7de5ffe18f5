"""Readers of the four benchmarks that the paper uses, in their own layouts, with gaze turned to our axes."""

from avgaze.trainer.benchmarks.cave import read_cave
from avgaze.trainer.benchmarks.dgw import read_dgw
from avgaze.trainer.benchmarks.gaze360 import read_gaze360
from avgaze.trainer.benchmarks.mpii import read_mpii

READERS = {"gaze360": read_gaze360, "mpii": read_mpii, "cave": read_cave, "dgw": read_dgw}
