"""Labels from key frames beside labels of every frame: python benchmarks/key_frames.py VIDEO... [--weights DIR]

Rendered clips have true angles. Real videos have none, so the accurate networks stand in: opentrack's for the head, and
Intel's for the eyes. Their steady offset within a chunk is taken out. Errors are of the frames between key frames.
"""

import argparse
import copy
import itertools
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from avgaze.labelers.choice import PRESETS
from avgaze.labelers.geometry import degrees_between, head_angles_deg, unit
from avgaze.labelers.key_frames import frames_between
from avgaze.labelers.loading import load_labelers
from avgaze.pipeline.chunk import FRAME_RATE_HZ, PAPER_SHAPE
from avgaze.pipeline.crops import decode_jpeg
from avgaze.pipeline.execution.executor import Models, WorkerSetup
from avgaze.pipeline.rendering import Pose, Scene, render_clip
from avgaze.pipeline.sources.clips import Footage
from avgaze.pipeline.stages.extract import ExtractTask, extract
from avgaze.pipeline.stages.label import BATCH_CHUNKS, LABELLING_ROLES, label_again
from avgaze.pipeline.video.container import probe

LIMIT = 0.1
BETWEEN = [one.frame for one in frames_between(slice(0, PAPER_SHAPE.frames), 3)]


def chunks_of(path, models, speaker_check):
    info = probe(path)
    windows = PAPER_SHAPE.windows_within(0, info.duration_seconds)
    piece = ExtractTask(Footage(path, ""), info, path.stem, windows, LIMIT, speaker_check=speaker_check)
    return extract(piece, models, lambda: None).chunks


def labels_by(labelers, chunks):
    batches = [chunks[at : at + BATCH_CHUNKS] for at in range(0, len(chunks), BATCH_CHUNKS)]
    jobs = [([one.jpegs for one in batch], [one.crop_box for one in batch]) for batch in batches]
    return [labels for job in jobs for labels in label_again(labelers, *job, [], LABELLING_ROLES)]


def on_every_frame(labelers):
    landmarks, gaze = copy.copy(labelers.landmarks), copy.copy(labelers.gaze)
    landmarks.key_frame_step = gaze.key_frame_step = 1
    return replace(labelers, landmarks=landmarks, gaze=gaze)


def nodding(seed):
    """A head that changes direction every 120 to 400 ms."""
    random = np.random.default_rng(seed)
    times, angles = random.uniform(0.12, 0.4, 24).cumsum(), random.normal(0, 1.5, (24, 3)).cumsum(0)
    poses = tuple(Pose(seconds, *pose) for seconds, pose in zip(times, angles, strict=True))
    return Scene(("hopper", "astronaut")[seed % 2], 4.2, seed=seed, poses=poses)


def rendered(models, methods):
    chunks, heads, gazes = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        for scene in map(nodding, range(8)):
            for chunk in chunks_of(render_clip(scene, Path(folder, "clip.mp4")), models, False):
                times = chunk.start_seconds + np.arange(PAPER_SHAPE.frames) / FRAME_RATE_HZ
                chunks.append(chunk)
                heads.append([scene.head_angles_deg(seconds) for seconds in times])
                gazes.append([scene.gaze(seconds) for seconds in times])
    compare("rendered", {name: labels_by(one, chunks) for name, one in methods.items()}, heads, gazes)


def real(models, methods, videos, weights):
    chunks = [chunk for path in videos for chunk in chunks_of(path, models, True)]
    labels = {name: labels_by(one, chunks) for name, one in methods.items()}
    accurate, heads, gazes, stable = load_labelers(PRESETS["accurate"], weights, "cpu"), [], [], []
    for chunk, one in zip(chunks, labels["every frame"], strict=True):
        crops = list(map(decode_jpeg, chunk.jpegs))
        poses = accurate.head_pose.estimate(crops, one.faces)
        sight = models.labelers.gaze.look(crops, one.faces, one.head_pose)
        across, down = accurate.gaze.terms(crops, sight)["network"].T
        heads.append(head_angles_deg(poses))
        gazes.append(np.c_[across, down, -np.sqrt((1 - across**2 - down**2).clip(0))])
        stable.append(PAPER_SHAPE.pose_std(poses) <= LIMIT)
    compare("real", labels, heads, gazes)
    for name, found in labels.items():
        print(f"  {name}: {np.mean(is_stable(found) == stable):.0%} are judged stable or not as opentrack judges them")
    stored = list(itertools.compress(chunks, is_stable(labels["key frames"])))
    for name, labelers in (methods | {"accurate": accurate}).items():
        began = time.process_time()
        labels_by(labelers, stored)
        print(f"  {name}: {1000 * (time.process_time() - began) / len(stored):.0f} ms of CPU time a stable chunk")


def is_stable(labels):
    return np.array([PAPER_SHAPE.pose_std(one.head_pose) <= LIMIT for one in labels])


def compare(kind, labels, heads, gazes):
    kept = np.all([is_stable(found) for found in labels.values()], 0) & np.isfinite(heads).all((1, 2))
    seen = kept & np.all([[one.gaze_measured.all() for one in found] for found in labels.values()], 0)
    print(f"{kind}: {len(kept)} windows; {kept.sum()} stable both ways, {seen.sum()} of them with gaze in every frame")
    for name, found in labels.items():
        head = (np.array([head_angles_deg(one.head_pose) for one in found]) - heads)[kept]
        gaze, true = np.array([one.gaze for one in found])[seen], np.array(gazes)[seen]
        steady_head, steady = head - head.mean(1, keepdims=True), unit(gaze - (gaze - true).mean(1, keepdims=True))
        print(
            f"  {name}: {is_stable(found).sum()} stable, "
            f"gaze measured in {np.array([one.gaze_measured for one in found])[kept].mean():.1%}; "
            f"head {abs(head)[:, BETWEEN].mean():.2f}°, {abs(steady_head)[:, BETWEEN].mean():.2f}° without the offset; "
            f"gaze {degrees_between(gaze, true)[:, BETWEEN].mean():.2f}°, "
            f"{degrees_between(steady, true)[:, BETWEEN].mean():.2f}° without it"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--weights", type=Path, help="of the accurate labelers")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    models = Models(WorkerSetup(PRESETS["embedded"], None, "cpu", 60))
    methods = {"every frame": on_every_frame(models.labelers), "key frames": models.labelers}
    rendered(models, methods)
    real(models, methods, arguments.videos, arguments.weights)


if __name__ == "__main__":
    main()
