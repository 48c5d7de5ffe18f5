"""How well copies are found, how rarely strangers are, and how the search scales.

python -m benchmarks.copies footage FOLDER    # needs AVGAZE_SHARED; keeps its videos and corpora in FOLDER
python -m benchmarks.copies scale 50000 500000
"""

import argparse
import csv
import itertools
import os
import resource
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import imageio_ffmpeg
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avgaze.labelers.embedded import load_embedded
from avgaze.labelers.faces import Region
from avgaze.labelers.refining import refine_landmarks
from avgaze.pipeline.chunk import PAPER_SHAPE, SAMPLE_RATE_HZ
from avgaze.pipeline.copies import appearance
from avgaze.pipeline.copies.appearance import LEAST_SIMILARITY, THUMBNAIL_PX, Thumbnails, thumbnail_of
from avgaze.pipeline.copies.audio import LEAST_PROMINENCE, AudioMatcher
from avgaze.pipeline.copies.index import FootageIndex
from avgaze.pipeline.copies.search import FrameSearch
from avgaze.pipeline.copies.signatures import Signatures, signatures_of
from avgaze.pipeline.corpus.columns import to_numpy
from avgaze.pipeline.corpus.manifest import SPLITS
from avgaze.pipeline.corpus.reading import row_groups
from avgaze.pipeline.corpus.snapshot import Snapshot, open_corpus
from avgaze.pipeline.crops import crop_image, encode_jpeg

DATA = Path(os.environ.get("AVGAZE_SHARED", Path(__file__).parents[2] / "shared")) / "data"
CHUNKS_A_VIDEO = 10

# AFLW names nobody. These came up among the closest pairs, and show one person in one shoot (model-labelled).
SAME_PERSON = dict.fromkeys(["image01128.jpg", "image01146.jpg", "image01292.jpg"], "image00535.jpg")
SAME_PERSON["image00486.jpg"] = "image00182.jpg"

# Filters, seconds trimmed from the start, CRF, and the sound's bitrate. x, y and side are those of the stored square.
CHANGES = {
    "mirror": ("hflip", 0, 23, "96k"),
    "grey, gamma": ("hue=s=0,eq=gamma=1.5", 0, 23, "96k"),
    "contrast, hue": ("eq=contrast=1.4:brightness=-0.05,hue=h=50", 0, 23, "96k"),
    "low bitrate": ("scale=iw*0.6:-2", 0, 34, "24k"),
    "tight crop": ("crop='min(iw,0.7*{side})':'min(ih,0.8*{side})':{x}+0.15*{side}:{y}+0.17*{side}", 0, 23, "96k"),
    "letterbox": ("crop=iw:'min(ih,0.8*{side})':0:{y}+0.15*{side},pad=iw:ih*1.5:0:(oh-ih)/2", 0, 23, "96k"),
    "trim, frame rate": ("fps=30", 0.41, 23, "64k"),
    "several": ("hflip,crop=iw*0.85:ih*0.85,eq=gamma=0.8:saturation=1.4,scale=iw*0.8:-2,fps=24", 0.69, 29, "32k"),
    "noise, vignette": ("noise=alls=15:allf=t,vignette", 0, 26, "48k"),
    "caption": ("drawbox={x}:{y}+0.87*{side}:{side}:0.1*{side}:white:fill", 0, 23, "96k"),
    "rotation": ("rotate=3*PI/180", 0, 23, "96k"),
    "stretch": ("scale=iw*1.1:ih", 0, 23, "96k"),
}


def ffmpeg(*arguments: object) -> bytes:
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-nostdin", "-v", "error", "-y", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def encode(source: Path, target: Path, filters: str, start: float, crf: int, *options: object) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        even = f"{filters},crop=trunc(iw/2)*2:trunc(ih/2)*2,setsar=1,format=yuv420p"
        ffmpeg("-i", source, "-ss", start, "-vf", even, "-preset", "veryfast", "-crf", crf, *options, target)


def build(videos: Path) -> tuple[Snapshot, dict[str, pa.Table]]:
    """A corpus of the folder, and its rows by file."""
    out = videos.with_name(f"{videos.name}-corpus")
    if not out.exists():
        subprocess.run([Path(sys.executable).with_name("avgaze"), "build", videos, "--out", out], check=True)
    corpus = open_corpus(out)
    rows = pa.concat_tables(rows for shard in corpus.manifest.version.shards for rows in row_groups(corpus, shard))
    sources = sorted(set(rows["source"].to_pylist()))
    return corpus, {Path(source).stem: rows.filter(pc.field("source") == source) for source in sources}


def person_in(video: str) -> str:
    return video.rsplit("_", 1)[0] if video.startswith("l2l") else video  # those come as two clips of a talk


def photos() -> dict[str, list[Thumbnails]]:
    """Crops by person. `gaze/` is left out, since it has no whole faces."""
    labelers, people = load_embedded(), defaultdict(list)
    for folder, letters in (("head-pose", None), ("gaze-faces", 8)):
        with (DATA / folder / "labels.csv").open() as file:
            for row in csv.DictReader(file):
                frame = cv2.imread(str(DATA / folder / row["file"]), cv2.IMREAD_COLOR_RGB)
                region = Region(tuple(float(row[name]) for name in ("x0", "y0", "x1", "y1")))
                [face] = refine_landmarks(labelers.landmarks, [frame], [region])
                if face.found:
                    crop = encode_jpeg(crop_image(frame, face.crop_box_px()))
                    people[SAME_PERSON.get(row["file"], row["file"][:letters])].append(thumbnail_of(crop))
    return people


def likeness(one: Thumbnails, other: Thumbnails) -> float:
    """The best similarity among the pairs that the search could choose to compare, or 0."""
    views = np.concatenate([one, one[..., ::-1]])
    summaries = appearance.summary_similarities(appearance.summaries_of(views)[:, None], appearance.summaries_of(other))
    a, b = np.nonzero(summaries >= appearance.LEAST_SUMMARY_SIMILARITY)
    return float(appearance.similarities(views[a], other[b]).max()) if len(a) else 0.0


def crowd(draw_faces: Callable[[], Thumbnails], videos: int, random: np.random.Generator) -> Iterator[Signatures]:
    """Invented videos, 200 at a time. Each blends three faces, and moves a little from chunk to chunk."""
    for start in range(0, videos, 200):
        faces = draw_faces()
        weights = random.dirichlet([1] * 3, 200).astype(np.float32)[..., None, None]
        still = (faces[random.integers(len(faces), size=(200, 3))] * weights).sum(axis=1).repeat(CHUNKS_A_VIDEO, 0)
        moved = still + 0.3 * random.random((len(still), 1, 1), np.float32) * (np.roll(still, 1, axis=2) - still)
        video_ids = np.arange(start, start + 200).astype(str).repeat(CHUNKS_A_VIDEO)
        yield Signatures(video_ids, random.integers(2**64, size=len(still), dtype=np.uint64), moved.astype(np.uint8))


def report_recall(corpus: Snapshot, originals: dict[str, pa.Table], copies: dict[str, pa.Table]) -> None:
    index, counts, spent = FootageIndex(corpus), defaultdict(Counter), 0.0
    names = {rows["video_id"][0].as_py(): name for name, rows in originals.items()}
    for name, rows in copies.items():
        original, change = name.split("~")
        start = time.process_time()
        found = [names[one.video_id] for one in index.look_alikes([rows])]
        spent += time.process_time() - start
        heard = [other for video_id, other in names.items() if index.shares_audio(video_id, [rows])]
        counts[change].update(
            copies=1,
            look_alike=original in found,
            same_audio=original in heard,
            strangers_seen=sum(person_in(other) != person_in(original) for other in found),
            others_heard=sum(other != original for other in heard),
        )
    for change in CHANGES:
        print(f"{change:18}", dict(counts[change]))
    print(f"look_alikes: {1000 * spent / sum(map(len, copies.values())):.2f} CPU ms a chunk")


def report_strangers(people: dict[str, Thumbnails], genuine: dict[tuple[str, str], float]) -> None:
    """The closest strangers, and a limit fitted on half of the people and measured on the other half."""
    strangers = {(a, b): likeness(people[a], people[b]) for a, b in itertools.combinations(sorted(people), 2)}
    closest = sorted(strangers, key=strangers.get, reverse=True)
    print(f"{len(strangers):,} pairs of {len(people)} people, with {sum(map(len, people.values())):,} crops. Closest:")
    print(*(f"  {strangers[pair]:.3f} {pair}" for pair in closest[:11]), sep="\n")
    print(f"  GRID: {max(value for pair, value in strangers.items() if all('grid' in name for name in pair)):.3f}")
    halves = [set(sorted(people)[start::2]) for start in (0, 1)]
    for fitted, held_out in (halves, halves[::-1]):
        limit = (1 + max(value for pair, value in strangers.items() if fitted.issuperset(pair))) / 2
        others = [value for pair, value in strangers.items() if held_out.issuperset(pair)]
        own = [value for (video, _), value in genuine.items() if person_in(video) in held_out]
        print(
            f"Halfway from one half's closest strangers to 1 is {limit:.3f}. In the other half it finds "
            f"{sum(value >= limit for value in own)} of {len(own)} copies, and "
            f"{sum(value >= limit for value in others)} of {len(others):,} pairs of strangers"
        )
    # Hill's estimator, on a tail in which the count of pairs is a power of their distance.
    distances = 1 - np.array([strangers[pair] for pair in closest[:11]])
    power = 1 / np.log(distances[-1] / distances[:-1]).mean()
    rate = 10 / len(strangers) * ((1 - LEAST_SIMILARITY) / distances[-1]) ** power
    print(f"Extrapolated from the closest 10: {rate:.1e} a pair, or {rate * 50_000**2 / 2:,.0f} among 50,000 people")


def report_other_words() -> None:
    """Each video's first half against its second: the same voice in the same room."""
    found = []
    for path in sorted((DATA / "video").iterdir()):
        audio = np.frombuffer(ffmpeg("-i", path, "-ac", 1, "-ar", SAMPLE_RATE_HZ, "-f", "s16le", "-"), np.int16)
        first, second = np.array_split(audio, 2)
        matcher = AudioMatcher(
            np.lib.stride_tricks.sliding_window_view(first, PAPER_SHAPE.samples)[:: PAPER_SHAPE.samples]
        )
        found += map(matcher.prominence, np.lib.stride_tricks.sliding_window_view(second, PAPER_SHAPE.samples)[::1500])
    print(f"Same voice, other words: at most {max(found):.2f} in {len(found):,} windows; limit {LEAST_PROMINENCE}")


def report_crowd(originals: dict[str, Thumbnails], copies: dict[str, Thumbnails], faces: Thumbnails) -> None:
    search, random = FrameSearch(), np.random.default_rng(0)
    for name, thumbnails in originals.items():
        digests = random.integers(2**64, size=len(thumbnails), dtype=np.uint64)
        search.add(Signatures(np.full(len(thumbnails), name), digests, thumbnails), "train")
    for videos in (0, 50_000):
        for signatures in crowd(lambda: faces[(faces > 0).all(axis=(1, 2))], videos, random):
            search.add(signatures, "train")
        found = sum(
            name.split("~")[0] in [match.video_id for match in search.matches(thumbnails)]
            for name, thumbnails in copies.items()
        )
        print(f"Among {len(search):,} chunks, {found} of {len(copies)} copies are found")


def footage(folder: Path) -> None:
    for path in sorted((DATA / "video").iterdir()):
        smaller = "scale='min(iw,640)':'min(ih,640)':force_original_aspect_ratio=decrease"
        encode(path, folder / "originals" / f"{path.name.split('.')[0].lstrip('-')}.mp4", smaller, 0, 16, "-t", 3)
    corpus, originals = build(folder / "originals")
    for (name, rows), (change, (filters, start, crf, bitrate)) in itertools.product(originals.items(), CHANGES.items()):
        x, y, right, _ = np.median(to_numpy(rows, "crop_box"), axis=0).round()
        source, target = folder / "originals" / f"{name}.mp4", folder / "copies" / f"{name}~{change}.mp4"
        encode(
            source, target, filters.format(x=x, y=y, side=right - x), start, crf, "-b:a", bitrate, "-af", "volume=0.6"
        )
    _, copies = build(folder / "copies")
    report_recall(corpus, originals, copies)
    report_other_words()

    first, later = ({name: signatures_of(rows).thumbnails for name, rows in one.items()} for one in (originals, copies))
    people = photos()
    faces = np.concatenate(list(people.values()))
    for name, thumbnails in (first | later).items():
        people[person_in(name.split("~")[0])].extend(thumbnails)
    genuine = {tuple(name.split("~")): likeness(crops, first[name.split("~")[0]]) for name, crops in later.items()}
    report_strangers({name: np.array(crops) for name, crops in people.items()}, genuine)
    report_crowd(first, later, faces)


def scale(sizes: list[int]) -> None:
    """Search for each video and then add it, as a build does."""
    random = np.random.default_rng(0)

    def patterns() -> Thumbnails:
        noise = random.uniform(1, 255, (1000, 8, 8))
        return np.array([cv2.resize(one, (THUMBNAIL_PX, THUMBNAIL_PX)) for one in noise], np.uint8)

    fixed = patterns()
    kinds = {
        "different pictures": patterns,
        "blends of 1,000 pictures": lambda: fixed,
        "one picture": lambda: fixed[:1],
    }
    before_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    for kind, draw_faces in kinds.items():
        first_ms = 0.0
        for chunks in sizes:
            search, spent, videos = FrameSearch(), 0.0, chunks // CHUNKS_A_VIDEO
            for number, batch in enumerate(crowd(draw_faces, videos, random)):
                if number < videos // 200 - 5:  # only the last 1,000 videos are timed
                    search.add(batch, SPLITS[max(number % 10 - 7, 0)])
                    continue
                start = time.process_time()
                for at, video_id in enumerate(np.unique(batch.video_ids)):
                    video = batch.where(batch.video_ids == video_id)
                    search.matches(video.thumbnails)
                    search.add(video, SPLITS[max(at % 10 - 7, 0)])
                spent += time.process_time() - start
            ms = 1000 * spent / (min(videos, 1000) * CHUNKS_A_VIDEO)
            first_ms = first_ms or ms
            peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 - before_mb
            print(f"{kind}, {chunks:,} chunks: {ms:.2f} CPU ms a chunk ({ms / first_ms:.2f} ×), peak {peak_mb:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("footage").add_argument("folder", type=Path)
    commands.add_parser("scale").add_argument("chunks", type=int, nargs="+")
    arguments = parser.parse_args()
    if arguments.command == "footage":
        footage(arguments.folder)
    else:
        scale(arguments.chunks)
