"""`Corpus`, the public reader: one version's rows, even while a takedown or a repair replaces its shards."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus import snapshot
from avgaze.pipeline.corpus.columns import COLUMNS, schema_for, with_groups
from avgaze.pipeline.corpus.ledger import read_ledger
from avgaze.pipeline.corpus.manifest import FORMAT, SPLITS, Shard, Split
from avgaze.pipeline.corpus.reading import open_shard, read_table
from avgaze.pipeline.corpus.snapshot import Snapshot, without_secrets
from avgaze.pipeline.corpus.splits import video_groups

_NAMES = [*COLUMNS[FORMAT], "split"]
_IDS = ("chunk_id", "video_id")  # a takedown may name either


def open_corpus(path_or_url: str | os.PathLike[str], version: str | None = None) -> "Corpus":
    """Open a corpus for reading, in a folder or at an fsspec URL such as `s3://bucket/gaze`.

    `version` names a label version, such as "v0001". The default is the current one.
    Raises UserError if there is no such corpus or version.
    """
    root, manifest = (opened := snapshot.open_corpus(str(path_or_url))).root, opened.manifest
    if version is None:
        return Corpus(opened)
    if version not in manifest.versions:
        problem = "has been pruned" if any(one.name == version for one in manifest.pruned) else "does not exist"
        raise UserError(f"Version {version!r} {problem}. The corpus has {', '.join(manifest.versions)}.")
    return Corpus(Snapshot(root, manifest.model_copy(update={"current": version})))


class Corpus:
    """One label version of a corpus, as `open_corpus` returns it.

    It stays on its version when another becomes current, and it leaves out videos and chunks that are forgotten later.
    """

    def __init__(self, opened: Snapshot) -> None:
        self.snapshot = opened

    def __repr__(self) -> str:
        return f"<Corpus {self.location!r}, version {self.version}, {self.chunks:,} chunks>"

    @property
    def location(self) -> str:
        """The corpus's folder, or its URL without any password."""
        return self.snapshot.location

    @property
    def version(self) -> str:
        """The name of the version that is read."""
        return self.snapshot.manifest.current

    @property
    def chunks(self) -> int:
        """How many chunks the version had when it was opened."""
        return self.snapshot.manifest.version.chunks

    @property
    def columns(self) -> list[str]:
        """The names of the columns, which are the same in every format, and `split`."""
        return _NAMES

    def schema(self, columns: Sequence[str] | None = None) -> pa.Schema:
        """Return the schema of these columns, or of all. Raises UserError for a name that is no column."""
        names = _NAMES if columns is None else [columns] if isinstance(columns, str) else dict.fromkeys(columns)
        if not names or (unknown := [name for name in names if name not in _NAMES]):
            problem = f"There is no column {unknown[0]!r}" if names else "Name at least one column"
            raise UserError(f"{problem}. The columns are {', '.join(_NAMES)}.")
        whole = schema_for(self.snapshot.manifest.recipe.chunk_frames).append(pa.field("split", pa.string()))
        return pa.schema([whole.field(name) for name in names])

    def read(
        self, columns: Sequence[str] | None = None, split: Split | None = None, where: str | None = None
    ) -> pa.Table:
        """Read rows into one pyarrow table in memory.

        `columns` defaults to all of them, which takes over 100 kB a row. `split` is "train", "validation" or "test",
        and defaults to all three. `where` is a DuckDB SQL condition on one row, such as "confidence > 0.8".
        Raises UserError for an unknown column or split, a bad condition, or a shard that cannot be read.
        """
        schema = self.schema(columns)
        return pa.concat_tables([schema.empty_table(), *(part.table for part in self.scan(columns, split, where))])

    def scan(
        self, columns: Sequence[str] | None = None, split: Split | None = None, where: str | None = None
    ) -> Iterator["ShardRows"]:
        """Yield what `read` would return, one shard at a time, so that memory stays flat."""
        schema = self.schema(columns)
        if split is not None and split not in SPLITS:
            raise UserError(f"There is no split {split!r}. The splits are {', '.join(SPLITS)}.")
        splits = [split] if split else SPLITS
        with _condition(where, self.schema()) as (needed, evaluate):
            corpus = refreshed(self.snapshot, splits)
            forgotten = pa.array(corpus.manifest.forgotten, pa.string())
            shards = [shard for name in splits for shard in corpus.manifest.version.shards_of(name)]
            group_ids = _unstored_groups(corpus, shards) if "group_id" in (*needed, *schema.names) else {}
            for shard in shards:
                with reading_shard(corpus, shard) as file:
                    tested = _read(file, shard, needed, group_ids)
                    is_forgotten = pc.or_(*(pc.is_in(tested[name], forgotten) for name in _IDS))
                    kept = ~is_forgotten.to_numpy() & evaluate(tested)
                    sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
                    groups = np.repeat(np.arange(len(sizes)), sizes)
                    wanted = np.unique(groups[kept])
                    table = _read(file, shard, schema.names, group_ids, wanted.tolist())
                if len(wanted):
                    rows = np.arange(len(groups)) - np.searchsorted(groups, groups)
                    table = table.select(schema.names).cast(schema).filter(kept[np.isin(groups, wanted)])
                    yield ShardRows(table, shard, groups[kept], rows[kept])


class ShardRows(NamedTuple):
    """The chosen rows of one shard, and where each lies in it."""

    table: pa.Table
    shard: Shard
    groups: NDArray[np.int64]
    rows: NDArray[np.int64]  # within the row group


def _unstored_groups(corpus: Snapshot, shards: list[Shard]) -> dict[str, str]:
    """Each video's `group_id`, if the version is of format 1 and so does not store it."""
    if corpus.manifest.version.format > 1:
        return {}
    with as_read_error(corpus):
        return video_groups(corpus, read_ledger(corpus).values(), shards)


def _read(
    file: pq.ParquetFile,
    shard: Shard,
    columns: Sequence[str],
    group_ids: Mapping[str, str],
    row_groups: Sequence[int] | None = None,
) -> pa.Table:
    """Read these columns of a shard, with the IDs and `split`."""
    table = read_table(file, [name for name in COLUMNS[FORMAT] if name in (*_IDS, *columns)], row_groups)
    if group_ids and "group_id" in columns:
        table = with_groups(table, group_ids)
    return table.append_column("split", pa.repeat(shard.split, len(table)))


@contextmanager
def _condition(
    where: str | None, schema: pa.Schema
) -> Iterator[tuple[list[str], Callable[[pa.Table], NDArray[np.bool_]]]]:
    """Check a SQL condition. Yield the columns that it needs, and a function that tells which rows meet it."""
    if where is None:
        yield [], lambda table: np.ones(len(table), bool)
        return
    import duckdb  # here, since most readers have no condition

    sandbox = {"enable_external_access": False, "autoinstall_known_extensions": False, "lock_configuration": True}
    sandbox |= {"autoload_known_extensions": False, "python_enable_replacements": False}
    expression, empty = f"({where}\n)", schema.empty_table()  # the line break ends any comment

    def refusal(problem: object) -> UserError:
        reason = str(problem).partition("\n")[0].rstrip(".!")
        return UserError(f"Cannot select rows where {where!r}: {reason}. The columns are {', '.join(_NAMES)}.")

    def evaluate(table: pa.Table) -> NDArray[np.bool_]:
        try:
            answers = database.from_arrow(table).project(expression)
            if list(map(str, answers.types)) != ["BOOLEAN"]:
                raise refusal("it is not one condition that is true or false")
            return pa.table(answers)[0].fill_null(False).to_numpy()
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            raise refusal(error) from None

    def problem_without(*columns: str) -> duckdb.Error | None:
        try:
            database.from_arrow(empty.drop_columns(columns)).filter(expression)
        except duckdb.Error as error:
            return error
        return None

    with duckdb.connect(config=dict(sandbox)) as database:
        if problem := problem_without():
            raise refusal(problem)
        evaluate(empty)
        yield [name for name in _NAMES if problem_without(name)], evaluate


class ReadError(UserError):
    """A shard or the newest manifest could not be read. A later try may succeed."""


@contextmanager
def reading_shard(corpus: Snapshot, shard: Shard) -> Iterator[pq.ParquetFile]:
    """Open a shard, and raise ReadError for any failure to read it."""
    with as_read_error(corpus), open_shard(corpus, shard) as file:
        yield file


def refreshed(corpus: Snapshot, splits: Iterable[Split] = SPLITS) -> Snapshot:
    """Return the same version of the corpus, with the newest ledger and forgotten videos. Raises ReadError.

    It keeps its manifest unless a shard of these splits has been replaced, and then it has the newest one.
    """
    with as_read_error(corpus):
        corpus.root.fs.invalidate_cache()  # a store's client remembers which manifests it saw
        newest = snapshot.open_corpus(corpus.root).manifest
    manifest = corpus.manifest
    before, now = manifest.version, newest.versions.get(manifest.current)
    if now and now.created == before.created:  # a corpus that is built anew uses the same names
        listed = {(shard.path, shard.split, shard.sha256) for shard in now.shards}
        if any((one.path, one.split, one.sha256) not in listed for split in splits for one in before.shards_of(split)):
            manifest = newest.model_copy(update={"current": now.name})
    forgotten = sorted({*corpus.manifest.forgotten, *newest.forgotten})
    return Snapshot(corpus.root, manifest.model_copy(update={"forgotten": forgotten, "ledger": newest.ledger}))


@contextmanager
def as_read_error(corpus: Snapshot) -> Iterator[None]:
    """Raise ReadError, without the secrets of the corpus's URL, for any failure inside."""
    try:
        yield
    except UserError as error:
        raise ReadError(str(error)) from error
    except Exception as error:  # each store has errors of its own, and any of them may quote the URL
        text = f"Could not read {corpus.root} ({type(error).__name__}: {error})."
        raise ReadError(without_secrets(text, str(corpus.root))) from None
