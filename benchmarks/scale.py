"""The full size: python -m benchmarks.scale EMPTY_FOLDER [CHUNKS]

Builds a tenth of CHUNKS (default 50,000) and then the rest, from rendered clips of ten chunks under distinct IDs. One
video in fifty comes from a faulty host on loopback, and the second build is killed three times. Then it verifies,
reports, relabels and reads one epoch. Needs 0.3 MB of disk a chunk, and the `dev` extra.
"""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil

from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.pipeline.rendering import Pose, Scene, render_clip
from tests.corpora import AVGAZE
from tests.video_host import DROP, VideoHost

CHUNKS_PER_VIDEO = 10
HOSTED_SHARE = 1 / 50
ERRORS = {1: 404, 4: [429], 6: [500], 8: [DROP]}  # by the last digit of a hosted video's number


def measure(*arguments, kill_after_seconds=None):
    """Seconds, and the peak of the resident memory of all its processes together, in MB."""
    began, peak = time.monotonic(), 0
    process = psutil.Popen([AVGAZE, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
        if kill_after_seconds and time.monotonic() - began > kill_after_seconds:
            process.kill()
            process.wait()
            break
        time.sleep(0.5)
    else:
        if process.returncode:
            sys.exit(f"avgaze {arguments[0]} failed")
    return time.monotonic() - began, peak / 1e6


def show(what, runs):
    print(f"{what:46} {sum(seconds for seconds, _ in runs):7.0f} s {max(peak for _, peak in runs):6.0f} MB", flush=True)


def write_list(folder, kind, count, clips):
    (folder / kind).mkdir(exist_ok=True)
    names = [f"{kind[:4]}{number:07d}" for number in range(count)]
    for number, name in enumerate(names):
        with contextlib.suppress(FileExistsError):
            (folder / kind / f"{name}.mp4").symlink_to(clips[number % len(clips)])
    (folder / f"{kind}.csv").write_text("".join(f"{name},0,3,0.5,0.45\n" for name in names))
    return folder / f"{kind}.csv", names


def read_an_epoch(location):
    import cv2
    import torch

    from avgaze.trainer.architecture import Architecture
    from avgaze.trainer.data.index import read_index
    from avgaze.trainer.data.loading import Batches
    from avgaze.trainer.data.order import SamplerConfig

    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    corpus, began = open_corpus(location), time.process_time()
    architecture = Architecture(variant="audio-visual", frames=7, input_px=224)
    batches = Batches(
        corpus, "train", read_index(corpus, "train"), architecture, SamplerConfig(32, seed=0, mirror=True)
    )
    chunks, peak = 0, 0
    for batch in batches.epoch(0):
        chunks, peak = chunks + len(batch.rows), max(peak, psutil.Process().memory_info().rss)
    show(f"one epoch of {chunks:,} chunks (CPU time)", [(time.process_time() - began, peak / 1e6)])


def main(folder, chunks=50_000):
    folder, chunks = Path(folder).absolute(), int(chunks)
    (folder / "hosted").mkdir(parents=True)
    scenes = [
        Scene(("hopper", "astronaut")[seed % 2], 3, seed=seed, poses=(Pose(0, 0, 3 * seed - 24), Pose(3, 5, 0)))
        for seed in range(16)
    ]
    clips = [render_clip(scene, folder / f"{scene.seed}.mp4") for scene in scenes]
    corpus, runs = folder / "corpus", []
    common = ("--out", corpus, "--labelers", "embedded", "--workers", 2, "--no-speaker-check")
    with VideoHost(folder / "hosted") as host:
        for target in (chunks // 10, chunks):
            videos = target // CHUNKS_PER_VIDEO
            hosted, names = write_list(folder, "hosted", round(videos * HOSTED_SHARE), clips)
            for name in names:
                error = ERRORS.get(int(name[-1]))
                host.errors.setdefault(name, list(error) if isinstance(error, list) else error)
            fetching = ("build", hosted, "--url-template", host.template(".mp4"), *common)
            local, _ = write_list(folder, "local", videos + videos // 10, clips)
            reading = ("build", local, "--videos", folder / "local", "--chunks", target, *common)
            kills = [(fetching, chunks / 3000), (reading, chunks / 700), (reading, chunks / 400)] * bool(runs)
            for command in (fetching, reading):
                runs += [measure(*command, kill_after_seconds=after) for killed, after in kills if killed is command]
                runs.append(measure(*command))
            manifest = open_corpus(corpus).manifest
            assert manifest.version.chunks == target
            show(f"build to {target:,} chunks", runs)
            shards = manifest.version.shards
            print(f"  {sum(shard.size_bytes for shard in shards) / target:,.0f} bytes a chunk, {len(shards)} shards")
            print(f"  {manifest.funnel.clips}, {host.requests.total()} requests")
    show("the same command, with nothing to do", [measure(*reading)])
    show("verify", [measure("verify", corpus)])
    show("report", [measure("report", corpus)])
    show("relabel --force", [measure("relabel", corpus, "--force", "--workers", 2)])
    read_an_epoch(corpus)


if __name__ == "__main__":
    main(*sys.argv[1:])
