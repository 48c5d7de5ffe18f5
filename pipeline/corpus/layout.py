"""The names of things in a corpus's folder. Cheap to import."""

import re
from pathlib import Path

from upath import UPath

MARKER = "avgaze-corpus"  # the file that says whose folder this is
COPY_MARKER = "avgaze-published-copy"  # in place of MARKER: a copy has no ledger, so no build may add to it
MANIFEST_COPY = "newest-manifest.json.gz"
CURRENT = "current"
VIEWS = "views"
DAMAGED = "damaged"
SPARES = "spares"

WORK = "work"  # holds nothing that was committed
JOURNAL = f"{WORK}/journal"
ANSWERS = f"{WORK}/relabel"
STAGING = f"{WORK}/staging"
SIGNATURES = f"{WORK}/signatures"
DOWNLOADS = f"{WORK}/downloads"

_NUMBERED = re.compile(r"(\d{6,})(-\d{4,}\.parquet|\.jsonl|-\d{4,}\.txt)")
_NUMBERED_PATH = re.compile(rf"(ledger|pins|versions/\w+/\w+)/{_NUMBERED.pattern}")


def commit_number(name: str) -> int | None:
    """The number of the commit that a shard, ledger file or pin file of this name was written for."""
    return int(match[1]) if (match := _NUMBERED.fullmatch(name)) else None


def is_numbered_path(path: str) -> bool:
    """Whether this path from the root is one that a writer gives to a file. A manifest may name any path."""
    return bool(_NUMBERED_PATH.fullmatch(path))


def numbered_files(root: Path | UPath) -> dict[str, int]:
    """The shards, ledger files and pin files that are there, listed or not, each with its commit's number."""
    folder = Path(root.path) if isinstance(root, UPath) else root
    paths = (path for pattern in ("versions/*/*/*", "ledger/*", "pins/*") for path in folder.glob(pattern))
    return {path.relative_to(folder).as_posix(): n for path in sorted(paths) if (n := commit_number(path.name))}


def is_local(root: Path | UPath) -> bool:
    return not isinstance(root, UPath) or root.protocol in ("", "file", "local")
