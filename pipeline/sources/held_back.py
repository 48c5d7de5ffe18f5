"""Finding the footage that must wait for a table's bad row, since a split cannot be taken back."""

from collections import defaultdict
from collections.abc import Sequence

from scipy.cluster.hierarchy import DisjointSet

from avgaze.pipeline.sources.files import InputFile, place_of, recording_key
from avgaze.pipeline.sources.table import Table
from avgaze.pipeline.sources.table_rows import speaker_node


class HeldBack:
    """The files of a build's bad rows, and all that is tied to a split which one of those rows may state."""

    def __init__(self, tables: Sequence[Table]) -> None:
        doubts = [doubt for table in tables for doubt in table.doubts]
        self._files = {place_of(where): doubt.row for doubt in doubts for where in doubt.files}
        self._ties = ties = DisjointSet()  # of speakers and recordings
        doubts = [doubt for doubt in doubts if doubt.may_state_split]
        rows = [row for table in tables for row in table.rows] if doubts else []
        for row, where in rows:
            ties.add(recording := recording_key(where))
            if row.speaker:
                ties.add(speaker := speaker_node(row.speaker))
                ties.merge(recording, speaker)
        stated = defaultdict(set)
        for row, where in (pair for pair in rows if pair[0].split):
            stated[ties[recording_key(where)]].add(row.split)
        self._sets: dict[str, str] = {}
        for doubt in doubts:
            for node in [*map(recording_key, doubt.files), *map(speaker_node, doubt.speakers)]:
                ties.add(node)
                if not (known := stated[ties[node]]) or not doubt.splits <= known:  # unless a good row says the same
                    self._sets.setdefault(ties[node], doubt.row)

    def __bool__(self) -> bool:
        return bool(self._files or self._sets)

    def cause(self, file: InputFile) -> str | None:
        """Say which bad row the file waits for, if any."""
        if row := self._files.get(file.place):
            return f"its file is also in {row}, a bad row"
        if file.recording in self._ties and (row := self._sets.get(self._ties[file.recording])):
            return f"the split of its speaker or recording may be in {row}, a bad row"
        return None
