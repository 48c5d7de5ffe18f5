"""Each command beside its floor: python benchmarks/speed.py FOLDER TALKER [--weights DIR]

FOLDER holds real videos, and TALKER is one of a single speaker that lasts 5 s or more. All figures are wall time from
one run on the same cores, start-up included. A build's floor is ffmpeg only decoding its videos, and its peer is a
plain loop over MediaPipe's FaceMesh, which finds landmarks and stores nothing. Last comes where a worker's time goes.
"""

import argparse
import cProfile
import pstats
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import imageio_ffmpeg

from avgaze.labelers.choice import PRESETS
from avgaze.pipeline.chunk import PAPER_SHAPE
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.execution.executor import Models, WorkerSetup
from avgaze.pipeline.execution.local import usable_cores
from avgaze.pipeline.sources.clips import Footage
from avgaze.pipeline.stages.extract import ExtractTask, extract_and_label
from avgaze.pipeline.video.container import probe

FFMPEG = imageio_ffmpeg.get_ffmpeg_exe()
AVGAZE = Path(sys.executable).with_name("avgaze")
HD = "fps=25,crop='min(iw,ih)':'min(iw,ih)',scale=720:720,setsar=1,pad=1280:720:280"
H264 = ("-c:v", "libx264", "-preset", "veryfast", "-g", 120, "-c:a", "flac")

MEDIAPIPE_LOOP = """
import sys, cv2, mediapipe
cv2.setNumThreads(1)
for path in sys.argv[1:]:
    video = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    with mediapipe.solutions.face_mesh.FaceMesh(refine_landmarks=True) as mesh:
        while (frame := video.read()[1]) is not None:
            mesh.process(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
"""

STAGES = {
    "decode": [("windows.py", "read_windows")],
    "find and follow faces": [("tracking.py", "follow")],
    "cuts and motion": [("shots.py", "_last_cut"), ("shots.py", "_grey_crops"), ("motion.py", "measure_motion")],
    "crop and JPEG": [("shots.py", "_crop"), ("crops.py", "decode_jpeg")],
    "landmarks": [("labelling.py", "find_landmarks")],
    "head pose and confidence": [("labelling.py", "find_head_pose"), ("labelling.py", "find_confidence")],
    "gaze": [("gaze.py", "find_gaze")],
}


def run(command):
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def seconds_for(commands):
    began = time.monotonic()
    with ThreadPoolExecutor(usable_cores()) as threads:
        list(threads.map(run, commands))
    return time.monotonic() - began


def mediapipe_python(folder):
    """An environment of its own, since MediaPipe pins an old numpy."""
    venv.create(folder, with_pip=True)
    pip = [folder / "bin/python", "-m", "pip", "install", "--quiet"]
    for packages in (
        ["--no-deps", "mediapipe==0.10.21"],  # its full list brings JAX and an OpenCV that needs libGL
        ["numpy<2", "opencv-python-headless<4.12", "protobuf<5", "absl-py", "attrs", "flatbuffers", "matplotlib"],
    ):
        subprocess.run([*pip, *packages], check=True, capture_output=True)
    return pip[0]


def shares_by_stage(paths):
    cv2.setNumThreads(1)
    models, profile = Models(WorkerSetup(PRESETS["embedded"], None, "cpu", 60)), cProfile.Profile()
    pieces = [
        ExtractTask(Footage(path, ""), info, "", PAPER_SHAPE.windows_within(0, info.duration_seconds), 0.1)
        for path in paths
        for info in [probe(path)]
    ]
    extract_and_label(pieces[0], models)  # so that no import is counted
    for piece in pieces:
        profile.runcall(extract_and_label, piece, models)
    stats = pstats.Stats(profile)
    spent = {(Path(file).name, name): times[3] for (file, _, name), times in stats.stats.items()}
    shares = {stage: sum(spent.get(key, 0) for key in keys) / stats.total_tt for stage, keys in STAGES.items()}
    return shares | {"the rest": 1 - sum(shares.values())}


def copies_of(sources, folder, count, loops=1):
    """Remux each source `count` times, so that every copy is a video of its own."""
    folder.mkdir()
    again = ("-v", "error", "-stream_loop", loops - 1)
    seconds_for(
        [FFMPEG, *again, "-i", f"file:{path}", "-c", "copy", "-metadata", f"title={n}", folder / f"{n}_{path.stem}.mkv"]
        for path in sources
        for n in range(count)
    )
    return folder


def encoded(talker, path, seconds, *options):
    run([FFMPEG, "-v", "error", "-i", f"file:{talker}", "-t", seconds, *options, path])
    return [path]


def show(job, seconds, floor, floor_seconds, peer_seconds=None):
    peer = f"{peer_seconds / floor_seconds:.1f} ×" if peer_seconds else ""
    print(
        f"| {job} | {seconds:.1f} | {floor}: {floor_seconds:.2f} | {seconds / floor_seconds:.1f} × | {peer} |",
        flush=True,
    )


def time_build(job, videos, corpus, *options, peer=None):
    paths, cores = sorted(videos.iterdir()), usable_cores()
    floor = seconds_for([FFMPEG, "-nostdin", "-threads", 1, "-i", path, "-f", "null", "-"] for path in paths)
    seconds = seconds_for([[AVGAZE, "build", videos, "--out", corpus, *options]])
    theirs = peer and seconds_for([peer, "-c", MEDIAPIPE_LOOP, *paths[core::cores]] for core in range(cores))
    show(f"`build`, {job} ({open_corpus(corpus).manifest.version.chunks:,} chunks)", seconds, "decoding", floor, theirs)
    return seconds


def time_commands(corpus, videos, build_seconds, scratch):
    """The commands that work on a corpus, beside copying it, and those that have no work, beside Python's start."""
    start = seconds_for([[sys.executable, "-c", "import pydantic, typer"]])
    for job, words in {
        "`--help`": ["--help"],
        "`status`": ["status", corpus],
        "`build` again": ["build", videos, "--out", corpus],
    }.items():
        show(job, seconds_for([[AVGAZE, *words]]), "importing pydantic and typer", start)
    began = time.monotonic()
    shutil.copytree(corpus, scratch / "copy", symlinks=True)
    run(["sync"])
    copying = time.monotonic() - began
    for words in (
        ["verify", corpus],
        ["report", corpus],
        ["repair", corpus],
        ["publish", corpus, scratch / "published"],
        ["export", corpus, "--out", scratch / "exported"],
        ["forget", scratch / "copy", "--yes", "--", max(videos.glob("0_*"), key=lambda path: path.stat().st_size)],
    ):
        show(f"`{words[0]}`", seconds_for([[AVGAZE, *words]]), "copying the corpus", copying)
    show("`relabel --force`", seconds_for([[AVGAZE, "relabel", corpus, "--force"]]), "building it", build_seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("talker", type=Path)
    parser.add_argument("--weights", type=Path, help="of the accurate labelers")
    arguments = parser.parse_args()
    originals, talker = sorted(arguments.folder.iterdir()), arguments.talker
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        peer, videos = mediapipe_python(scratch / "mediapipe"), copies_of(originals, scratch / "videos", 3)
        print("| Job | Seconds | Floor, in seconds | Ratio | MediaPipe |\n|---|--:|--:|--:|--:|")
        seconds = time_build(f"{3 * len(originals)} real videos", videos, scratch / "corpus", peer=peer)
        accurate = ["--labelers", "accurate", *(["--weights", arguments.weights] if arguments.weights else [])]
        time_build("the same with `accurate`", videos, scratch / "accurate", *accurate)
        hd = encoded(talker, scratch / "hd.mkv", 4.8, "-vf", HD, "-b:v", "2M", *H264)
        uhd = encoded(talker, scratch / "uhd.mkv", 4.8, "-vf", f"{HD},scale=3840:2160", "-b:v", "20M", *H264)
        av1 = encoded(
            talker,
            scratch / "av1.mkv",
            4.8,
            "-vf",
            HD,
            "-c:v",
            "libaom-av1",
            "-usage",
            "realtime",
            "-cpu-used",
            8,
            "-c:a",
            "flac",
        )
        tiny = encoded(talker, scratch / "tiny.mkv", 1.5, "-vf", f"{HD},scale=426:240", *H264)
        for number, (job, sources, count, loops, options) in enumerate(
            [
                ("10 chunks from each of 24 minutes of 720p", hd, 24, 13, ["--chunks-per-video", 10]),
                ("one file of 3 minutes", hd, 1, 38, []),
                ("8 clips of 4K", uhd, 8, 1, []),
                ("16 clips of AV1", av1, 16, 1, []),
                ("300 clips of 1.5 s at 240p", tiny, 300, 1, ["--no-speaker-check"]),
            ]
        ):
            made = copies_of(sources, scratch / f"videos{number}", count, loops)
            time_build(job, made, scratch / f"corpus{number}", *options)
        time_commands(scratch / "corpus", videos, seconds, scratch)
    print("Of a worker's time:")
    for stage, share in shares_by_stage(originals).items():
        print(f"| {stage} | {share:.0%} |")


if __name__ == "__main__":
    main()
