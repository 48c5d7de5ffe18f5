"""Pins: which footage must go to test or validation, and which must stay out of test.

A pin is recorded for everything that an input holds, before any of it is built, so it outlasts a move or a rename.
"""

import contextlib
import logging
import re
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.files import atomic_file, describe, short_digest
from avgaze.pipeline.corpus.ledger import SPLIT_CONFLICT, ClipRecord
from avgaze.pipeline.corpus.manifest import Pin, PinFile
from avgaze.pipeline.corpus.snapshot import DamagedCorpus, Snapshot, damaged_files
from avgaze.pipeline.corpus.splits import pin_allows
from avgaze.pipeline.corpus.writer import CorpusWriter
from avgaze.pipeline.settings import BuildJobSettings
from avgaze.pipeline.sources.avspeech import ClipList
from avgaze.pipeline.sources.digests import head_digest, quick_digest, size_in_stamp
from avgaze.pipeline.sources.files import InputFile
from avgaze.pipeline.sources.local import LocalVideos
from avgaze.pipeline.sources.recordings import possible_id, recording_in_path
from avgaze.pipeline.stages.inputs import Input

logger = logging.getLogger(__name__)

PINS: tuple[Pin, ...] = ("train", "validation", "test")
UNASKED = "any"
RANDOM = "random"

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PIN_WORD = re.compile(r"(?:avspeech|avs)?(train|test)(?:ing)?(?:set|list|data|split|val)?s?")


class Pins:
    """The recorded pins, by video ID or quick digest. If one has several, its first counts."""

    def __init__(self, corpus: Snapshot | None) -> None:
        self._by_member: dict[str, Pin] = {}
        self.by_place: dict[str, set[str]] = defaultdict(set)
        if corpus and (found := damaged_files(corpus, corpus.manifest.pins)):
            raise DamagedCorpus(corpus.root, found)
        for file in corpus.manifest.pins if corpus else []:
            assert corpus
            self.add((corpus.root / file.path).read_text().split(), file.pin, file.place)

    def add(self, members: Sequence[str] | set[str], pin: Pin, place: str) -> None:
        """Pin these video IDs and digests, which the input at `place` holds."""
        self.by_place[place].update(members)
        for member in members:
            self._by_member.setdefault(member, pin)

    def of(self, member: str) -> Pin | None:
        """Return the pin of a video ID or digest, if it has one."""
        return self._by_member.get(member)

    def of_file(self, path: Path) -> Pin | None:
        """Return a file's pin, found by its bytes or by the ID in its name, if it has one."""
        return self._first([*_members_of_file(path), possible_id(path)]) if self._by_member else None

    def of_input(self, file: InputFile) -> Pin | None:
        """Return an input file's pin, if it has one. A remote file is not fetched for it."""
        return self._first([*_members_of_input(file), possible_id(file.path)]) if self._by_member else None

    def _first(self, members: list[str]) -> Pin | None:
        return next(filter(None, map(self.of, members)), None)


@dataclass(frozen=True)
class InputPin:
    """One input's pin in this build."""

    place: str
    pin: str  # a split, random or any
    members: set[str]  # what the input holds, if it is pinned


def resolve_pins(
    corpus: Snapshot | None,
    records: Sequence[ClipRecord],
    inputs: Sequence[Input],
    settings: BuildJobSettings,
    stated: Container[str],
) -> list[InputPin]:
    """Decide each input's pin: the one asked for, or else that of its path, its content or its name.

    The `stated` recordings have their split from a table, and are not pinned. Raises UserError if a pin is in doubt.
    """
    asked, videos = settings.split, settings.videos
    pins, met, resolved = Pins(corpus), _Met(records), []
    by_place = corpus.manifest.input_splits if corpus else {}
    has_rows = bool(corpus and corpus.manifest.shards)
    # Pinned by version 0.1.0, or their pin files were lost. Only their paths are known.
    unrecorded = {pin for place, pin in by_place.items() if pin in PINS and place not in pins.by_place}
    for one in inputs:
        before, named = by_place.get(one.place), None if asked else _pin_in_name(one)
        members = _members(one, stated) if pins.by_place or {asked, before, named} & set(PINS) else set()
        recorded = pins.by_place.get(one.place)
        is_as_before = bool(recorded & members) if recorded else met.holds_any_of(one)
        by_content = _pins_by_content(one, pins) if pins.by_place and not asked else set()
        if asked:
            is_first_choice = before is None or (before == UNASKED and (asked == RANDOM or _pins_in_name(one)))
            if before != asked and is_as_before and has_rows and not is_first_choice:
                went = "all splits" if before in (UNASKED, RANDOM) else before
                raise UserError(f"--split: {one.name} went to {went}, and you gave {asked}. Leave --split out.")
            pin: str = asked
        elif before in (*PINS, RANDOM) and (is_as_before or not recorded or not members):
            pin = cast(str, before)
        elif by_content and None not in by_content:
            pin = cast(str, by_content.pop()) if len(by_content) == 1 else UNASKED
        elif named:
            pin = named
            logger.info(
                f"{one.name} is taken as --split {named}, by its name. --split random would deal it out 80/10/10."
            )
        elif _pins_in_name(one):
            raise UserError(f"{one.name} is named both train and test. Give --split test, train or random.")
        elif before in PINS:
            raise UserError(
                f"{one.name} was built with --split {before}, but now holds other footage. "
                "Say where this goes: --split test, train or random."
            )
        elif before is None and unrecorded and is_as_before:
            raise UserError(
                f"{one.name} may be a moved input that was built with --split {' or '.join(sorted(unrecorded))}. "
                "Say where it goes: --split test, train or random."
            )
        else:
            pin = UNASKED
        if pin in PINS and one.is_list and videos:
            members |= {member for path in LocalVideos(videos).paths_of(members) for member in _members_of_file(path)}
        resolved.append(InputPin(one.place, pin, members if pin in PINS else set()))
    return resolved


def record_pins(writer: CorpusWriter, resolved: Sequence[InputPin]) -> tuple[list[PinFile], list[str]]:
    """Write the pins that are new. Returns the pin files for the next manifest, and the paths of those it drops."""
    stored = writer.manifest.pins if writer.manifest else []
    now = {one.place: one.pin for one in resolved}
    # Until there are rows, a pin can be taken back.
    can_change = not (writer.manifest and writer.manifest.shards)
    dropped = [file for file in stored if can_change and now.get(file.place, file.pin) != file.pin]
    files, pins = [file for file in stored if file not in dropped], Pins(writer.snapshot if stored else None)
    recorded = {file.place for file in files}
    for one in resolved:
        if members := one.members - (pins.by_place[one.place] if one.place in recorded else set()):
            path = writer.root / "pins" / f"{writer.next_number:06d}-{len(files):04d}.txt"
            with atomic_file(path) as file:
                file.write("".join(f"{member}\n" for member in sorted(members)).encode())
            files.append(PinFile(**dict(describe(writer.root, path)), pin=cast(Pin, one.pin), place=one.place))
    return files, [file.path for file in dropped]


def conflict_with_stored(record: ClipRecord, stored: ClipRecord | None, pin: str) -> ClipRecord | None:
    """Return a separate `split_conflict` record if a stored clip is met again under a pin that rules out its split."""
    if not (stored and stored.split) or any(pin_allows(pin, one) for one in (stored.split, *stored.moved_out_of)):
        return None
    conflict = record.with_outcome(SPLIT_CONFLICT, f"it is in {stored.split} already, and is now pinned to {pin}")
    return conflict.model_copy(update={"key": f"{record.key}:{pin}"})


def _members(one: Input, stated: Container[str]) -> set[str]:
    if isinstance(one.content, ClipList):
        return set(one.content.video_ids)
    files = {file.place: file for file in one.content}
    return {member for file in files.values() if file.recording not in stated for member in _members_of_input(file)}


def _members_of_input(file: InputFile) -> list[str]:
    if not file.remote:
        return _members_of_file(file.path)
    # A store's stamp is mostly a checksum, and so outlasts a move.
    return list(filter(None, [short_digest(file.stamp + file.path.name), recording_in_path(file.path)]))


def _members_of_file(path: Path) -> list[str]:
    members = [recording_in_path(path)]
    with contextlib.suppress(OSError):  # the build will give it an outcome
        members.insert(0, quick_digest(path) if path.stat().st_size else "")
        if head := head_digest(path):  # with its name, this knows a file that is still growing
            members.append(short_digest(head + path.name))
    return list(filter(None, members))


def _pins_by_content(one: Input, pins: Pins) -> set[Pin | None]:
    if isinstance(one.content, ClipList):
        return set(map(pins.of, one.content.video_ids))
    return {pins.of_input(file) for file in one.content if file.size_bytes}


class _Met:
    """The videos and files to which a build has given an outcome."""

    def __init__(self, records: Sequence[ClipRecord]) -> None:
        self._video_ids = {record.video_id for record in records}
        self._stamps = {record.stamp for record in records}
        # A move to another disk keeps a file's name and size, but not its time.
        self._files = {(r.source.rpartition("/")[2], size_in_stamp(r.stamp)) for r in records if r.stamp}

    def holds_any_of(self, one: Input) -> bool:
        if isinstance(one.content, ClipList):
            return not self._video_ids.isdisjoint(one.content.video_ids)
        return any(
            file.stamp in self._stamps or (file.path.name, file.size_bytes) in self._files for file in one.content
        )


def _pins_in_name(one: Input) -> set[str]:
    words = _WORD.findall(Path(one.name).stem) if one.is_list else []
    return {match[1] for word in words if (match := _PIN_WORD.fullmatch(word.lower()))}


def _pin_in_name(one: Input) -> str | None:
    return next(iter(pins)) if len(pins := _pins_in_name(one)) == 1 else None
