"""What tables say of speakers and splits, worked out over all their rows and the corpus before anything is built."""

import contextlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.ledger import ClipRecord, read_ledger, replace_ledger
from avgaze.pipeline.corpus.manifest import Split
from avgaze.pipeline.corpus.rewriting import count_rows_of, rewrite_shards
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.corpus.splits import RecordingNames, named_recording
from avgaze.pipeline.corpus.writer import CorpusWriter
from avgaze.pipeline.sources.digests import hash_file, quick_digest, size_in_stamp
from avgaze.pipeline.sources.files import InputFile, place_of, recording_key
from avgaze.pipeline.sources.remote import Remote, RemoteError
from avgaze.pipeline.sources.table_rows import TableRow, speaker_key, speaker_node
from avgaze.pipeline.stages.inputs import Input, tied_by_rows
from avgaze.pipeline.stages.tasks import Claim

logger = logging.getLogger(__name__)

_CURE = (
    "A build never moves stored rows: change the table, or build in a new folder. "
    "`avgaze forget` would delete the video and bar it from this corpus for good."
)
_NAMED = 5


class Speakers:
    """The claims of a build's tables, and the stored clips to which they give another speaker.

    Raises UserError if the tables contradict themselves, or the clips that are stored.
    """

    def __init__(self, inputs: Sequence[Input], records: Iterable[ClipRecord]) -> None:
        self._rows = [row for one in inputs if one.table for row in one.table.rows]
        self._records = list(records) if self._rows else []
        files = [file for one in inputs if one.table for file in one.table.files]
        self._stored = _stored_clips(files, self._records)
        files = self._follow_moves(files)
        self._merged: dict[str, set[str]] = defaultdict(set)  # by speaker: videos for which a merge kept several names
        for record in (r for r in self._records if r.speaker and r.split and r.copy_of and not r.stamp):
            self._merged[speaker_key(record.speaker)].add(record.copy_of)
        self._stated = _stated_splits(self._rows, self._merged)
        places = {file.clip_place for file in files}
        self._listed = {
            r.place: r for at, rs in self._stored.items() for r in rs if r.file_place == at and r.place in places
        }
        self._loose = {place: [r for r in found if r.place not in places] for place, found in self._stored.items()}
        self.renamed: dict[str, ClipRecord] = {}  # by key
        self._changes: dict[str, None] = {}  # of `group_id`, in words
        self._rename(files)
        self._records = [self.renamed.get(record.key, record) for record in self._records]
        self._refuse_leaks(files)
        self.claims = self._claims(files) if self._rows else {}  # by `recording_key`

    def commit_names(self, writer: CorpusWriter) -> None:
        """Give the renamed clips their speakers, in the ledger and as the `group_id` of their rows in every version."""
        if not self.renamed:
            return
        corpus, manifest = writer.snapshot, writer.snapshot.manifest.model_copy(deep=True)
        named = {record.video_id or "": record for record in self.renamed.values() if record.chunks}
        splits, groups = {v: r.split for v, r in named.items()}, {v: r.speaker for v, r in named.items()}
        rewrite_shards(writer, manifest, count_rows_of(corpus, named), splits, groups)
        replace_ledger(writer.root, writer.next_number, manifest, self._records)
        writer.commit(manifest, [file.path for file in corpus.manifest.files])
        if changes := list(self._changes):
            more = f", and {len(changes) - _NAMED:,} more" * (len(changes) > _NAMED)
            logger.warning(f"The table changes the group_id of stored rows: {', '.join(changes[:_NAMED])}{more}.")

    def report_unnamed_copies(self, corpus: Snapshot) -> None:
        """Warn of each speaker whose row has turned out to be footage that is stored, unnamed, in another split.

        Raises UserError if one of them now lies in two splits.
        """
        speakers = {speaker_key(row.speaker) for row, _ in self._rows if row.speaker}
        records = list(read_ledger(corpus).values()) if speakers else []
        if not (ties := [record for record in records if record.is_tie and speaker_key(record.speaker) in speakers]):
            return
        names, stored, leaks = RecordingNames(records), {r.video_id: r for r in records if r.split}, []
        for tie, copy in ((tie, stored[tie.copy_of]) for tie in ties if tie.copy_of in stored):
            found = f"{tie.source} of speaker {tie.speaker} is the same recording as {copy.source} in {copy.split}"
            if others := sorted({split for split, _ in names.of_speaker(tie.speaker) if split != copy.split}):
                leaks.append(f"{found}, and the speaker also lies in {' and '.join(others)}.")
            else:
                logger.warning(
                    f"{found}, so the speaker's rows are left out of other splits. State {copy.split} for them. Or run "
                    f"`avgaze forget CORPUS {copy.video_id}`, which bars that copy for good, and build again."
                )
        if leaks:
            cure = "The rest is built. Run `avgaze repair CORPUS`, which moves them to one split, and build again."
            raise UserError("\n".join([*leaks[:_NAMED], cure]))

    def _follow_moves(self, files: list[InputFile]) -> list[InputFile]:
        """Read a stated split as the more held-out one to which a merge or a repair has moved the row's footage."""
        found = [(file.recording, record) for file in files for record in self._stored[file.place] if record.moved_from]
        for record in (record for record in self._records if record.moved_from):
            nodes = record.speaker and speaker_node(record.speaker), named_recording(record)
            found += [(node, record) for node in nodes if node]
        moves = {(node, old): record.split for node, record in found for old in record.moved_out_of}
        moved: dict[TableRow, TableRow] = {}
        for row, where in self._rows if moves else ():
            for node in (recording_key(where), speaker_node(row.speaker)):
                if row.split and (node, row.split) in moves:
                    moved[row] = replace(row, split=moves[node, row.split])
        if not moved:
            return files
        row, now = next(iter(moved.items()))
        more = f", and so do {len(moved) - 1:,} more rows" * (len(moved) > 1)
        logger.warning(f"{row} states {row.split}, but follows footage that was moved to {now.split}{more}.")
        self._rows = [(moved.get(row, row), where) for row, where in self._rows]
        return [replace(file, row=moved[file.row]) if file.row in moved else file for file in files]

    def _clips_meant(self, file: InputFile) -> list[ClipRecord]:
        """The stored clips of a row's footage: its own, and those that no other row stands for."""
        own = self._listed.get(file.clip_place)
        loose = [record for record in self._loose[file.place] if file.row and file.row.overlaps(record.part)]
        return [own, *loose] if own else loose

    def _rename(self, files: list[InputFile]) -> None:
        for file, row in ((file, file.row) for file in files if file.row and file.row.speaker):
            # The file may have moved, or be a copy. But another stretch, or another table's copy, is not its to name.
            former = {"", own.speaker} if (own := self._listed.get(file.clip_place)) else {""}
            for record in self._clips_meant(file):
                is_same = record.speaker in former or (record.source, record.part) == (file.source, row.part)
                is_same &= record.video_id not in self._merged[speaker_key(row.speaker)]
                if is_same and row.part in ("", record.part) and record.speaker != row.speaker:
                    self.renamed.setdefault(record.key, record.model_copy(update={"speaker": row.speaker}))
                    if record.chunks:
                        self._changes[f"{record.speaker or record.source} becomes {row.speaker}"] = None

    def _refuse_leaks(self, files: list[InputFile]) -> None:
        lies: dict[str, dict[Split, str]] = defaultdict(dict)  # by speaker: a file in each split
        speakers_of_video = defaultdict(set)
        for record in self._records:
            if record.speaker and record.split:
                lies[speaker_key(record.speaker)].setdefault(record.split, record.source)
            if record.chunks:
                speakers_of_video[record.video_id].add(record.speaker)
        for file, row in ((file, file.row) for file in files if file.row):
            for record in (self.renamed.get(record.key, record) for record in self._clips_meant(file)):
                assert record.split
                is_renamed = record.key in self.renamed
                if is_renamed and record.chunks and len(speakers_of_video[record.video_id]) > 1:
                    raise UserError(
                        f"{row} gives another speaker to a part of {file.source}, whose stored rows do not say which "
                        "part they came from. Give it its old speaker, or build in a new folder."
                    )
                if not is_renamed and not (record.chunks and record.speaker in ("", row.speaker)):
                    continue  # this row is then at worst a `split_conflict`
                for stated in filter(None, (row, self._stated.get(speaker_node(row.speaker)))):
                    if stated.split not in (None, record.split):
                        raise UserError(
                            f"{stated} asks for {stated.split}, but {file.source} is in {record.split}. {_CURE}"
                        )
                if row.speaker and (is_renamed or not record.speaker):
                    (splits := lies[speaker_key(row.speaker)]).setdefault(record.split, file.source)
                    if len(splits) > 1:
                        sides = " and ".join(f"{source} is in {split}" for split, source in splits.items())
                        raise UserError(f"{row} would put speaker {row.speaker} in two splits: {sides}. {_CURE}")

    def _claims(self, files: list[InputFile]) -> dict[str, Claim]:
        """Speakers who share a recording must share a split, and so must all that is theirs."""
        ties, speakers = tied_by_rows(self._rows), defaultdict(set)  # the latter by recording
        for row, where in self._rows:
            if row.speaker:
                speakers[recording_key(where)].add(speaker_node(row.speaker))
        for one, other in _twins(files):
            ties.merge(one.recording, other.recording)
        stated = [(node, row.split, str(row)) for node, row in self._stated.items()]
        recordings = {file.place: file.recording for file in files}
        stored = [(recordings[place], r.split, r.source) for place, found in self._stored.items() for r in found]
        stored += [(n, r.split, r.source) for r in self._records for n in (speaker_node(r.speaker), named_recording(r))]
        known: dict[str, dict[Split, str]] = defaultdict(dict)  # by set
        for node, split, reason in [*stated, *stored]:
            if split and node in ties:
                known[ties[node]].setdefault(split, reason)
        names = sorted({speaker_key(row.speaker) for row, _ in self._rows if row.speaker}, reverse=True)
        first_speaker = {ties[speaker_node(name)]: name for name in names}
        stated_sets = {ties[node] for node in self._stated}
        claims = {}
        for recording in {recording_key(where) for _, where in self._rows}:
            root = ties[recording]
            if len(known[root]) <= 1:
                claims[recording] = Claim(known[root], first_speaker.get(root, ""), root in stated_sets)
            else:  # some recordings join speakers who lie apart, and only those are left out
                own = filter(None, map(self._stated.get, [recording, *sorted(speakers[recording])]))
                splits = {row.split: str(row) for row in own if row.split}
                claims[recording] = Claim(splits, is_stated=bool(splits))
        return claims


def _stated_splits(rows: list[tuple[TableRow, Path | Remote]], merged: dict[str, set[str]]) -> dict[str, TableRow]:
    """The first row that states the split of each speaker and recording. Raises UserError if another contradicts it."""
    stated: dict[str, TableRow] = {}
    named: dict[str, TableRow] = {}
    for row, where in rows:
        first = named.setdefault(place_of(where) + row.part, row) if row.speaker else row
        if first.speaker != row.speaker and not merged[speaker_key(first.speaker)] & merged[speaker_key(row.speaker)]:
            raise UserError(
                f"{first} and {row} give the same footage to two speakers, {first.speaker} and {row.speaker}. "
                "Give each its own start and end, or its own x and y."
            )
        nodes = {speaker_node(row.speaker): f"speaker {row.speaker}"} if row.speaker else {}
        for node, what in (nodes | {recording_key(where): "one recording"}).items() if row.split else ():
            if (first := stated.setdefault(node, row)).split != row.split:
                raise UserError(
                    f"{first} puts {what} in {first.split}, and {row} in {row.split}. "
                    "A speaker and a recording each lie in one split, so change one of the rows."
                )
    return stated


def _twins(files: list[InputFile]) -> Iterator[tuple[InputFile, InputFile]]:
    """Pair the files that seem to have the same bytes, since only the later one's row may name the speaker."""
    distinct = {file.place: file for file in files if file.size_bytes}.values()
    sizes, first = Counter(file.size_bytes for file in distinct), dict[str, InputFile]()
    for file in (file for file in distinct if sizes[file.size_bytes] > 1):
        with contextlib.suppress(OSError):  # the build will give it an outcome
            yield first.setdefault(file.stamp if file.remote else quick_digest(file.path), file), file


def _stored_clips(files: list[InputFile], records: list[ClipRecord]) -> dict[str, list[ClipRecord]]:
    """Find the records with a split that each file's bytes have given, by its place. It may have moved since."""
    digests = {(record.file_place, record.stamp): record.content for record in records if record.content}
    by_content, sizes = defaultdict(list), set()
    for record in (record for record in records if record.content and record.split and record.stamp):
        by_content[record.content].append(record)
        sizes.add(size_in_stamp(record.stamp))
    found = {}
    for file in {file.place: file for file in files}.values():
        digest = digests.get((file.place, file.stamp), "")
        if not digest and file.size_bytes in sizes:
            with contextlib.suppress(OSError, RemoteError):  # the build will give it an outcome
                digest = file.remote.digest() if file.remote else hash_file(file.path).digest
        found[file.place] = by_content.get(digest, [])
    return found
