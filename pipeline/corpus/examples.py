"""The few pictures of dropped windows that a corpus keeps for its report.

No manifest lists them: they are never published, and the loss of one is no damage. Each is a file of its own, so a
takedown deletes it without needing room. Which are kept goes by a hash, and not by the order or size of commits.
"""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from pydantic import BaseModel, ValidationError
from upath import UPath

from avgaze.pipeline.corpus.files import short_digest, write_if_changed
from avgaze.pipeline.corpus.layout import EXAMPLES
from avgaze.pipeline.corpus.ledger import ClipRecord

EXAMPLES_PER_REASON = 4


class DropExample(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    """One dropped window, with a small picture of it."""

    start_seconds: float
    jpeg: bytes


class ClipExample(DropExample):
    """A dropped window, with its clip and the reason why it was dropped."""

    key: str  # of the clip's record in the ledger
    video_id: str
    reason: str


def choose_examples(examples: Iterable[ClipExample]) -> list[ClipExample]:
    """Choose a few examples of each reason, each from another video."""
    by_reason: dict[str, dict[str, ClipExample]] = defaultdict(dict)
    for one in sorted(examples, key=lambda one: (short_digest(one.reason + one.video_id), one.start_seconds, one.key)):
        by_reason[one.reason].setdefault(one.video_id, one)
    return [one for by_video in by_reason.values() for one in list(by_video.values())[:EXAMPLES_PER_REASON]]


def read_examples(root: Path | UPath, records: Mapping[str, ClipRecord]) -> list[ClipExample]:
    """Read the stored examples of the drops that these ledger records count. A damaged one is left out."""
    found = []
    for path in root.glob(f"{EXAMPLES}/*.json"):
        with contextlib.suppress(ValidationError, FileNotFoundError):
            found.append(ClipExample.model_validate_json(path.read_bytes()))
    return [one for one in found if one.key in records and one.reason in records[one.key].windows_dropped]


def write_examples(root: Path, examples: Iterable[ClipExample]) -> None:
    """Make these the corpus's examples, and delete all others. The caller holds the corpus's lock."""
    wanted = {root / EXAMPLES / f"{one.video_id}.{one.reason}.json": one for one in examples}
    for path, one in wanted.items():
        write_if_changed(path, one.model_dump_json().encode())
    for path in set(root.glob(f"{EXAMPLES}/*.*.json")) - wanted.keys():
        path.unlink()


def example_files(root: Path, video_ids: Collection[str]) -> list[Path]:
    """List the files of these videos' examples."""
    return sorted(path for path in root.glob(f"{EXAMPLES}/*.json") if path.name.split(".")[0] in video_ids)
