"""Opening the text files that users save from spreadsheets."""

from pathlib import Path
from typing import TextIO

import webencodings

UNREADABLE = "\ufffd"


def open_text(path: Path) -> TextIO:
    """Open a file in the encoding that its byte-order mark names, or else as UTF-8.

    The mark is left in, as the first character. Bytes that do not fit the encoding read as UNREADABLE, so that they
    matter only in a cell that is used.
    """
    with path.open("rb") as file:
        _, encoding = webencodings.decode(file.read(4), "utf-8")
    return path.open(encoding=encoding.name, errors="replace")
