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
EXAMPLES = "examples"

WORK = "work"  # holds nothing that was committed
JOURNAL = f"{WORK}/journal"
ANSWERS = f"{WORK}/relabel"
LOGS = f"{WORK}/logs"
STAGING = f"{WORK}/staging"
SIGNATURES = f"{WORK}/signatures"
DOWNLOADS = f"{WORK}/downloads"

_NUMBERED = re.compile(r"(\d{6,})(-\d{4,}\.parquet|\.jsonl|-\d{4,}\.txt)")
_NUMBERED_PATH = re.compile(rf"(ledger|pins|versions/\w+/\w+)/{_NUMBERED.pattern}")


def commit_number(name: str) -> int | None:
    """Read the commit number from the name of a shard, ledger file or pin file. None for any other name."""
    return int(match[1]) if (match := _NUMBERED.fullmatch(name)) else None


def is_numbered_path(path: str) -> bool:
    """Tell whether a writer could have given a file this path from the root. A manifest may name any path."""
    return bool(_NUMBERED_PATH.fullmatch(path))


def numbered_files(root: Path | UPath) -> dict[str, int]:
    """Map each shard, ledger file and pin file on disk, listed in a manifest or not, to its commit number."""
    folder = Path(root.path) if isinstance(root, UPath) else root
    paths = (path for pattern in ("versions/*/*/*", "ledger/*", "pins/*") for path in folder.glob(pattern))
    return {path.relative_to(folder).as_posix(): n for path in sorted(paths) if (n := commit_number(path.name))}


def is_local(root: Path | UPath) -> bool:
    """Tell whether the corpus is a folder on this machine."""
    return not isinstance(root, UPath) or root.protocol in ("", "file", "local")


def is_url(location: str | Path) -> bool:
    """Tell whether this starts as a URL does. A Path has only one of the two slashes."""
    return bool(re.match(r"[a-z0-9]{2,}:/", str(location)))
