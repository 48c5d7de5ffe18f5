"""Reading a build's inputs, before anything is written or fetched."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.layout import MARKER, is_url
from avgaze.pipeline.sources.avspeech import ClipList, read_list
from avgaze.pipeline.sources.files import InputFile, find_files, is_list, place_of, printable


@dataclass(frozen=True)
class Input:
    """A file, a folder or a list that a build was given, with what it holds."""

    name: str
    place: str  # a digest of its path
    content: ClipList | list[InputFile]

    @property
    def is_list(self) -> bool:
        return isinstance(self.content, ClipList)


def read_inputs(paths: Sequence[Path]) -> list[Input]:
    """Read each list and walk each folder. A path that is given twice counts once."""
    if not paths:
        raise UserError("Give at least one input: a video file, a folder or an AVSpeech list.")
    inputs: dict[str, Input] = {}
    for path in paths:
        if is_url(path) and not path.exists():
            raise UserError("An input must be on this machine, and one is a URL. Copy or mount it first.")
        if (path / MARKER).is_file():
            raise UserError(f"{path} is a corpus. Give it as --out, and videos or lists as inputs.")
        if not path.exists():
            raise UserError(f"{path} does not exist. An input is a video file, a folder or an AVSpeech list.")
        if (place := place_of(path.resolve())) not in inputs:
            content = read_list(path) if is_list(path) else find_files(path)
            inputs[place] = Input(printable(path.name or path.resolve().name), place, content)
    return list(inputs.values())
