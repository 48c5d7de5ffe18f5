"""The benchmark's inputs and corpora. Each is made when it is first needed, and kept in the work folder."""

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import imageio_ffmpeg

from avgaze import open_corpus
from avgaze.pipeline.chunk import PAPER_SHAPE
from avgaze.pipeline.corpus.ledger import read_ledger
from benchmarks.speed.timing import Command, Cost, avgaze, cost_of, run, seconds_for

Size = Literal["real", "large"]

CHUNKS_A_TINY_FILE = 5
TINY_OPTIONS = ("--no-speaker-check",)  # 1.5 s is too short to tell who speaks

_HD = "fps=25,crop='min(iw,ih)':'min(iw,ih)',scale=720:720,setsar=1,pad=1280:720:280"
_H264 = ("-c:v", "libx264", "-preset", "veryfast", "-g", 120)
_ENCODINGS = {
    "720p": ("-vf", _HD, "-b:v", "2M", *_H264),
    "4K": ("-vf", f"{_HD},scale=3840:2160", "-b:v", "20M", *_H264),
    "AV1": ("-vf", _HD, "-c:v", "libaom-av1", "-usage", "realtime", "-cpu-used", 8),
}
CLIP_SECONDS = 4.8
_TITLE = "copy number {:08d}"


def ffmpeg(*arguments: object) -> Command:
    """Return the command that runs ffmpeg with these arguments."""
    return [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *arguments]


@dataclass
class Inputs:
    """The user's videos, and all that is made from them."""

    folder: Path
    talker: Path
    weights: Path | None
    work: Path
    scale: float
    _failures: dict[str, Exception] = field(default_factory=dict)

    @property
    def scratch(self) -> Path:
        """A folder that is empty when a job starts."""
        return self.work / "scratch"

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def made(self, name: str, make: Callable[[Path], object], again: bool = False) -> Path:
        """Return the folder of this name, which `make` fills the first time. A failure is not tried twice."""
        folder, stamp = self.work / name, self.work / f"{name}.done"
        if name in self._failures:
            raise RuntimeError(f"it needs {name}, which could not be made")
        if again or not stamp.exists():
            stamp.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            try:
                make(folder)
            except Exception as error:
                self._failures[name] = error
                raise
            stamp.touch()
        return folder

    def real(self, copies: int = 3) -> Path:
        """Copies of the user's videos."""
        return self._copies("real", sorted(self.folder.iterdir()), self.scaled(copies))

    def talking(self, encoding: str, copies: int, loops: int = 1) -> Path:
        """Copies of a clip of the talker, each of which plays it so many times."""

        def encode(folder: Path) -> None:
            coding = (*_ENCODINGS[encoding], "-c:a", "flac")
            run(ffmpeg("-i", self.talker, "-t", CLIP_SECONDS, *coding, folder / "talker.mkv"))

        return self._copies(encoding, [self.made(encoding, encode) / "talker.mkv"], copies, loops)

    def pictures(self) -> Path:
        """A frame from each second of the user's videos, at their own sizes."""

        def extract(folder: Path) -> None:
            videos = enumerate(sorted(self.folder.iterdir()))
            seconds_for(ffmpeg("-i", path, "-vf", "fps=1", "-q:v", 3, folder / f"{n}_%d.jpg") for n, path in videos)

        return self.made("pictures", extract)

    def tiny(self, count: int) -> Path:
        """Files of 1.5 s at 240p that give five chunks each.

        They are copies, with a title of their own, of up to a tenth as many encodes of the stable stretches of the
        user's videos. So the search for copies finds look-alikes for every file, which is its costly case.
        """

        def make(folder: Path) -> None:
            encodes = self._stable_stretches(max(10, count // 10))
            run(avgaze("build", encodes, "--out", trial := self.scratch / "trial", *TINY_OPTIONS))
            records = read_ledger(open_corpus(trial).snapshot).values()
            names = sorted(Path(record.source).name for record in records if record.chunks == CHUNKS_A_TINY_FILE)
            if not (good := [(encodes / name).read_bytes() for name in names]):
                raise RuntimeError("no video is stable for long enough")
            print(f"The {count:,} tiny files are copies of {len(good)} encodes.", file=sys.stderr)
            for n in range(count):
                titled = good[n % len(good)].replace(_TITLE.format(0).encode(), _TITLE.format(n).encode())
                (folder / f"tiny{n:06d}_{n % len(good)}.mp4").write_bytes(titled)

        return self.made(f"tiny-{count}", make)

    def build_command(self, size: Size) -> Command:
        """The command that builds the corpus of this size."""
        options = TINY_OPTIONS if size == "large" else ()
        return avgaze("build", self.videos(size), "--out", self.work / f"{size}-corpus" / "corpus", *options)

    def videos(self, size: Size) -> Path:
        return self.real() if size == "real" else self.tiny(self.scaled(10_000))

    def built(self, size: Size, again: bool = False) -> tuple[Path, Cost]:
        """Return the corpus that the other commands work on, and what it cost to build."""
        command = self.build_command(size)
        folder = self.made(f"{size}-corpus", lambda to: (to / "cost").write_text(json.dumps(cost_of(command))), again)
        return folder / "corpus", Cost(*json.loads((folder / "cost").read_text()))

    def corpus(self, size: Size) -> Path:
        return self.built(size)[0]

    def _copies(self, name: str, sources: list[Path], copies: int, loops: int = 1) -> Path:
        """Remux each source with a new title each time, so that every copy is a video of its own."""

        def remux(folder: Path) -> None:
            same = ("-c", "copy", "-fflags", "+bitexact")  # the same bytes on every run, and so the same splits
            seconds_for(
                ffmpeg(
                    "-stream_loop",
                    loops - 1,
                    "-i",
                    path,
                    *same,
                    "-metadata",
                    f"title={n}",
                    folder / f"{n}_{path.stem}.mkv",
                )
                for path in sources
                for n in range(copies)
            )

        return self.made(f"{name}-{copies}x{loops}", remux)

    def _stable_stretches(self, most: int) -> Path:
        """Encode the surroundings of the face, wherever the first copy of a real video gave five chunks in a row."""
        rows = open_corpus(self.corpus("real")).read(["source", "start_seconds", "crop_box"]).to_pylist()
        boxes = {
            (name, round(row["start_seconds"] / PAPER_SHAPE.seconds)): row["crop_box"]
            for row in rows
            if (name := Path(row["source"]).name).startswith("0_")
        }
        starts = [
            (name, at) for name, at in sorted(boxes) if all((name, at + n) in boxes for n in range(CHUNKS_A_TINY_FILE))
        ]
        (folder := self.scratch / "encodes").mkdir()

        def encode(name: str, window: int) -> Command:
            x0, y0, x1, y1 = boxes[name, window]
            side = f"'min({1.5 * (x1 - x0)},min(iw,ih))'"
            corner = f"{(x0 + x1) / 2}-ow/2:{(y0 + y1) / 2}-oh/2"
            view = f"fps=25,crop={side}:{side}:{corner},scale=240:240,setsar=1,pad=426:240:92"
            source = ("-ss", PAPER_SHAPE.start_seconds(window), "-i", self.real() / name, "-t", 1.5)
            title = ("-metadata", f"title={_TITLE.format(0)}")
            return ffmpeg(*source, "-vf", view, *_H264, *title, folder / f"{name}_{window}_.mp4")

        seconds_for(encode(*start) for start in starts[:: max(1, -(-len(starts) // most))])
        return folder
