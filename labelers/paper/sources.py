"""The two kinds of place from which teachers are downloaded. Cheap to import."""

import os
from dataclasses import dataclass
from pathlib import Path

from avgaze.labelers.weights import Files, download


@dataclass(frozen=True)
class Hub:
    """Files of a repository on the Hugging Face Hub, kept in its client's cache."""

    repo: str
    names: tuple[str, ...] = ("model.safetensors",)

    @property
    def address(self) -> str:
        """The repository's page."""
        return f"https://huggingface.co/{self.repo}"

    @property
    def paths(self) -> tuple[str, ...]:
        """Where its files lie in a --weights folder."""
        return tuple(f"{self.repo}/{name}" for name in self.names)

    def cached(self) -> Files | None:
        """The cached files. The hub is not asked for newer ones, so a teacher never changes between runs by itself."""
        try:
            from huggingface_hub import try_to_load_from_cache
        except ImportError:
            return None
        found = {name: try_to_load_from_cache(self.repo, name) for name in self.names}
        files = {name: Path(path) for name, path in found.items() if isinstance(path, str)}
        return files if len(files) == len(found) else None

    def fetch(self) -> Files:
        """Download the files."""
        from huggingface_hub import hf_hub_download

        return {name: Path(hf_hub_download(self.repo, name)) for name in self.names}


@dataclass(frozen=True)
class Download:
    """One file at a URL, kept in torch's cache as face-alignment does, so that neither fetches it twice."""

    address: str
    sha256: str

    @property
    def paths(self) -> tuple[str, ...]:
        """The file's name."""
        return (self._file.name,)

    def cached(self) -> Files | None:
        """The cached file."""
        return {self._file.name: self._file} if self._file.is_file() else None

    def fetch(self) -> Files:
        """Download the file, and keep it only if its SHA-256 is the known one."""
        return {self._file.name: download(self.address, self.sha256, self._file)}

    @property
    def _file(self) -> Path:
        # What torch.hub.get_dir gives, without the seconds that importing torch takes.
        home = os.environ.get("TORCH_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torch")
        return Path(home, "hub", "checkpoints", self.address.rpartition("/")[2]).expanduser()
