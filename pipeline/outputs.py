"""Writing a command's output where the user asks, without ever replacing a file that the command did not make."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from avgaze.labelers.errors import UserError


@dataclass(frozen=True)
class Output:
    """A file to write. What is there already is replaced only if its content shows it to be an earlier output."""

    path: Path
    kind: str  # as in "it is not a page of `avgaze report`"
    is_earlier_output: Callable[[Path], bool]
    flag: str | None = None  # the option that names another place

    def check(self, inputs: Iterable[Path] = ()) -> None:
        """Raise UserError unless the file may be written. Call before the work starts."""
        require_folder(self.path.parent)
        if not os.path.lexists(self.path):
            return
        if self.path.exists() and any(one.exists() and self.path.samefile(one) for one in inputs):
            error = "is also an input"
        elif self.path.is_file() and self.is_earlier_output(self.path):
            return
        else:
            error = f"exists and is not {self.kind}"
        hint = f"Move it, or give {self.flag} another place." if self.flag else "Move it, and run this again."
        raise UserError(f"{self.path} {error}, so it is left alone. {hint}")

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a temporary path, and move that file into place when the block ends without an error."""
        self.check()
        target = self.path.resolve()  # a link to an earlier output stays a link
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".avgaze-") as folder:
            yield (unfinished := Path(folder, target.name))
            self.check()  # the name may have been taken meanwhile
            unfinished.replace(target)


def require_folder(folder: Path) -> None:
    """Raise UserError unless this is a folder, or one can be made here."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UserError(f"{nearest} exists and is not a folder, so it is left alone. Choose another place.")


def first_bytes(path: Path, count: int = 4096) -> bytes:
    """Read the start of a file."""
    with path.open("rb") as file:
        return file.read(count)
