"""CPU time of each step of labelling a motionless chunk on the CPU, and of detection.

Usage: python benchmarks/embedded.py [--labelers accurate] [--weights DIR]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import cv2
from skimage import data

from avgaze.labelers.choice import PRESETS
from avgaze.labelers.gaze import find_gaze
from avgaze.labelers.labelling import find_confidence, find_head_pose, find_landmarks
from avgaze.labelers.loading import load_labelers
from avgaze.labelers.refining import refine_landmarks
from avgaze.pipeline.chunk import PAPER_SHAPE
from avgaze.pipeline.crops import crop_image

CHUNKS = 8


def milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(9):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return 1000 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labelers", choices=["embedded", "accurate"], default="embedded")
    parser.add_argument("--weights", type=Path)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    labelers, portrait = load_labelers(PRESETS[options.labelers], options.weights, "cpu"), data.astronaut()
    [face] = refine_landmarks(labelers.landmarks, [portrait], labelers.detector.detect([portrait], 60)[0])
    clips = [[crop_image(portrait, face.crop_box_px())] * PAPER_SHAPE.frames] * CHUNKS
    faces = find_landmarks(labelers, clips)
    poses = find_head_pose(labelers, clips, faces)
    steps = {
        "landmarks": milliseconds(lambda: find_landmarks(labelers, clips)) / CHUNKS,
        "head pose": milliseconds(lambda: find_head_pose(labelers, clips, faces)) / CHUNKS,
        "confidence": milliseconds(lambda: find_confidence(labelers, clips, faces, poses)) / CHUNKS,
        "gaze": milliseconds(lambda: find_gaze(labelers, clips, faces, poses)) / CHUNKS,
    }
    for name, cost in steps.items():
        print(f"{name:<12}{cost:6.1f} ms a chunk{cost / sum(steps.values()):6.0%}")
    wide = cv2.copyMakeBorder(portrait, 0, 568, 0, 1408, cv2.BORDER_CONSTANT)
    for face_px in (96, 40):
        cost = milliseconds(lambda smallest=face_px: labelers.detector.detect([wide], smallest))  # type: ignore[misc]
        print(f"detection   {cost:6.1f} ms a 1080p frame, for faces down to {face_px} px")


if __name__ == "__main__":
    main()
