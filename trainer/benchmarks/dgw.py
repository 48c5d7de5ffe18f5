"""Driver Gaze in the Wild (Ghosh et al. 2021): `train/ZONE/` and `val/ZONE/`, and `test/ZONE/` if it is labelled."""

import re
from pathlib import Path

import numpy as np

from avgaze.labelers.errors import UserError
from avgaze.trainer.benchmarks.samples import Benchmark, Sample, window

ZONES = 9
_SPLITS = ("train", "val", "test")
_NAME = re.compile(r"(?P<recording>(?P<person>Sub\d+)_vid_?\d+)_frame(?P<frame>\d+)(?P<cropped>_face)?\.png", re.I)


def read_dgw(folder: Path) -> Benchmark:
    samples, splits = [], []
    for split in _SPLITS:
        for zone in range(ZONES):
            found = _read_zone(folder / split / str(zone + 1), zone)
            samples += found
            splits += [split] * len(found)
    if not {"train", "val"} <= set(splits):
        raise UserError(f"{folder} is not DGW: it needs pictures such as train/1/Sub27_vid_1_frame23.png, and in val/.")
    train, val, test = (np.array(splits) == split for split in _SPLITS)
    if silent := sum(not sample.audio for sample in samples):
        note = f"Sound was not evaluated: {silent} of {len(samples)} pictures have no .wav of the same name."
    else:
        note = "DGW's drivers speak the zone's number, so the sound leaks the label: its figures say nothing of gaze."
    return Benchmark("DGW", samples, [(train, ~train)], {"val": val, "test": test}, has_zones=True, notes=[note])


def _read_zone(folder: Path, zone: int) -> list[Sample]:
    recordings: dict[tuple[str, str], dict[int, Path]] = {}
    for path in sorted(folder.glob("[!.]*.[pP][nN][gG]")):
        if not (name := _NAME.fullmatch(path.name)):
            raise UserError(f"{path} is not named as DGW's pictures are, like Sub27_vid_1_frame23.png.")
        frames = recordings.setdefault((name["person"], name["recording"]), {})
        frames.setdefault(int(name["frame"]), path)  # a whole frame sorts before its own face crop, and wins
    return [
        Sample(window(number, frames.get), person, np.eye(ZONES)[zone], audio=_audio_of(path))
        for (person, _), frames in recordings.items()
        for number, path in frames.items()
    ]


def _audio_of(frame: Path) -> Path | None:
    audio = frame.with_suffix(".wav")
    return audio if audio.is_file() else None
