"""Where each teacher's weights come from, and on what terms. Cheap to import."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from avgaze.labelers.errors import UserError

_SILENCE_SECONDS = 60

Files = dict[str, Path]  # by file name; the checkpoint comes first


class Source(Protocol):
    """A place that publishes a checkpoint."""

    @property
    def address(self) -> str: ...

    @property
    def path(self) -> str:
        """Where its checkpoint lies in a --weights folder."""

    def cached(self) -> Files | None: ...

    def fetch(self) -> Files: ...


@dataclass(frozen=True)
class Hub:
    repo: str
    file: str = "model.safetensors"
    beside: tuple[str, ...] = ()

    @property
    def address(self) -> str:
        return f"https://huggingface.co/{self.repo}"

    @property
    def path(self) -> str:
        return f"{self.repo}/{self.file}"

    def cached(self) -> Files | None:
        """The hub is not asked for a newer revision, so a teacher never changes between runs by itself."""
        try:
            from huggingface_hub import try_to_load_from_cache
        except ImportError:
            return None
        found = {name: try_to_load_from_cache(self.repo, name) for name in (self.file, *self.beside)}
        files = {name: Path(path) for name, path in found.items() if isinstance(path, str)}
        return files if len(files) == len(found) else None

    def fetch(self) -> Files:
        from huggingface_hub import hf_hub_download

        return {name: Path(hf_hub_download(self.repo, name)) for name in (self.file, *self.beside)}


@dataclass(frozen=True)
class Download:
    """Kept where face-alignment keeps it, so that neither fetches it twice."""

    address: str

    @property
    def path(self) -> str:
        return self.address.rpartition("/")[2]

    def cached(self) -> Files | None:
        return {self.path: self._file} if self._file.is_file() else None

    def fetch(self) -> Files:
        from urllib.request import Request, urlopen

        self._file.parent.mkdir(parents=True, exist_ok=True)
        request = Request(self.address, headers={"User-Agent": "avgaze"})  # many hosts refuse urllib's own name
        with (
            tempfile.TemporaryDirectory(dir=self._file.parent) as folder,
            urlopen(request, timeout=_SILENCE_SECONDS) as response,
        ):
            with (unfinished := Path(folder, self.path)).open("wb") as file:
                shutil.copyfileobj(response, file)
            if response.length or response.headers.get_content_type() == "text/html":
                raise ConnectionError("cut short, or answered with a web page")
            unfinished.replace(self._file)
        return {self.path: self._file}

    @property
    def _file(self) -> Path:
        # What torch.hub.get_dir gives, without the seconds that importing torch takes.
        home = os.environ.get("TORCH_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torch")
        return Path(home, "hub", "checkpoints", self.path).expanduser()


@dataclass(frozen=True)
class Teacher:
    name: str
    role: str
    licence: str
    source: Source | str  # text: an address from which only a person can download
    official: tuple[str, ...] = ()  # names in a --weights folder, best first; they win over the source
    companions: tuple[str, ...] = ()  # used where they lie beside the checkpoint
    package: str = "torchvision"

    @property
    def address(self) -> str:
        return self.source if isinstance(self.source, str) else self.source.address

    @property
    def paths(self) -> tuple[str, ...]:
        return self.official if isinstance(self.source, str) else (*self.official, self.source.path)

    def find(self, weights_dir: Path | None) -> Files | None:
        """The files, if they are in the folder or the cache."""
        if weights_dir:
            if not weights_dir.is_dir():
                raise UserError(f"--weights: {weights_dir} is not a folder.")
            for checkpoint in (weights_dir / path for path in self.paths):
                if checkpoint.is_file():
                    return {file.name: file for file in (checkpoint, *self._companions(checkpoint, weights_dir))}
        return None if isinstance(self.source, str) else self.source.cached()

    def files(self, weights_dir: Path | None) -> Files:
        """The files, downloaded if need be."""
        if found := self.find(weights_dir):
            return found
        if isinstance(self.source, str):
            raise UserError(f"The weights of {self.name} cannot be downloaded by a program. {self.hint(weights_dir)}")
        try:
            return self.source.fetch()
        except Exception as error:  # the hub's client raises its own types and those of its HTTP library
            # Only the system's words are passed on: a client's can quote a proxy or a signed URL.
            status = getattr(error, "code", None) or getattr(getattr(error, "response", None), "status_code", None)
            system = getattr(getattr(error, "reason", error), "strerror", None)
            cause = f"HTTP {status}" if status else system or type(error).__name__
            raise UserError(
                f"Could not download the weights of {self.name} ({cause}). {self.hint(weights_dir)}"
            ) from None

    def hint(self, weights_dir: Path | None, file: Path | None = None) -> str:
        """How to get this official file, or else the source's."""
        path = file.name if file and file.name in OFFICIAL_ADDRESSES else self.paths[-1]
        place = f"{weights_dir / path}." if weights_dir else f"DIR/{path}, and pass --weights DIR."
        return f"Get {Path(path).name} from {OFFICIAL_ADDRESSES.get(path, self.address)} and save it as {place}"

    def _companions(self, checkpoint: Path, weights_dir: Path) -> list[Path]:
        if isinstance(self.source, Hub) and checkpoint == weights_dir / self.source.path:
            candidates = [checkpoint.with_name(name) for name in self.source.beside]
        else:
            candidates = [folder / name for name in self.companions for folder in (weights_dir / "models", weights_dir)]
        return [file for file in candidates if file.is_file()]


POSE_CONFIG_FILE = "config.json"
POSE_MEAN_FILE = "WIDER_train_pose_mean_v1.npy"
POSE_DEVIATION_FILE = "WIDER_train_pose_stddev_v1.npy"

FINE_TUNED_POSE_FILE = "img2pose_v1_ft_300w_lp.pth"
# Files that can take the place of a hub's.
OFFICIAL_ADDRESSES = {
    FINE_TUNED_POSE_FILE: "https://drive.google.com/file/d/1wSqPr9h1x_TOaxuN-Nu3OlTmhqnuf6rZ",
    "img2pose_v1.pth": "the zip at https://drive.google.com/file/d/1OvnZ7OUQFg2bAgFADhT7UnCkSaXst10O",
    "eth-xgaze_resnet18.pth": "https://github.com/hysts/pytorch_mpiigaze_demo/releases/tag/v0.2.2",
}

_FACE_ALIGNMENT = "https://www.adrianbulat.com/downloads/python-fan/"
_UNIGAZE_LICENCE = "ModelGo MG-NC-RAI-2.0 (non-commercial; published labels need a notice; students are derivatives)"

TEACHERS = {
    teacher.name: teacher
    for teacher in (
        Teacher(
            "s3fd",
            "detector",
            "BSD-3-Clause",
            Download(_FACE_ALIGNMENT + "s3fd-619a316812.pth"),
            package="face_alignment",
        ),
        Teacher(
            "fan",
            "landmarks",
            "BSD-3-Clause",
            Download(_FACE_ALIGNMENT + "2DFAN4-11f355bf06.pth.tar"),
            package="face_alignment",
        ),
        Teacher(
            "img2pose",
            "head_pose",
            "CC BY-NC 4.0 (non-commercial)",
            Hub("py-feat/img2pose", beside=(POSE_CONFIG_FILE,)),
            # Upstream's zip unpacks into models/.
            official=(
                FINE_TUNED_POSE_FILE,
                f"models/{FINE_TUNED_POSE_FILE}",
                "img2pose_v1.pth",
                "models/img2pose_v1.pth",
            ),
            companions=(POSE_MEAN_FILE, POSE_DEVIATION_FILE),
        ),
        Teacher(
            "xgaze-resnet18",
            "gaze",
            "CC BY-NC-SA 4.0 (non-commercial), assumed from its training data, ETH-XGaze",
            Hub("hysts/ptgaze-eth-xgaze-resnet18"),
            official=("eth-xgaze_resnet18.pth",),
        ),
        Teacher(
            "xgaze-resnet50",
            "gaze",
            "CC BY-NC-SA 4.0 (non-commercial)",
            "https://drive.google.com/file/d/1Ma6zJrECNTjo_mToZ5GKk7EF-0FS4nEC",
            official=("epoch_24_ckpt.pth.tar",),
        ),
        *(
            Teacher(name, "gaze", _UNIGAZE_LICENCE, Hub("UniGaze/UniGaze-models", file), (file,), package="timm")
            for name, file in (
                ("unigaze", "unigaze_b16_joint.safetensors"),
                ("unigaze-l16", "unigaze_l16_joint.safetensors"),
                ("unigaze-h14", "unigaze_h14_joint.safetensors"),
            )
        ),
    )
}
