import hashlib
import random
import tracemalloc

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avgaze.labelers.errors import UserError
from avgaze.pipeline.sources.avspeech import read_list

ROWS = [
    ("-wNyEUrxzFU", 30.03, 36.75, 0.75, 0.25),
    ("01234567890", 1.0, 4.5, 0.5, 1.0),
    ("clip_7", 0.0, 3.0, 0.0, 0.125),
]
PLAIN = "".join(",".join(map(str, row)) + "\n" for row in ROWS)
TABLE = pd.DataFrame(ROWS, columns=["id", "start", "end", "x", "y"])


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("lists") / "list.csv"

    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_list(path)

    return read


def rows_of(clips):
    segments = sorted((segment for video in clips.videos(0) for segment in video), key=lambda segment: segment.line)
    return [(s.video_id, s.start_seconds, s.end_seconds, *s.point_xy) for s in segments]


FORMS = {
    "official": PLAIN,
    "excel": "\ufeff" + PLAIN.replace("\n", "\r\n") + ",,,,\r\n\r\n",
    "excel's Unicode text": TABLE.to_csv(sep="\t", index=False, lineterminator="\r\n").encode("utf-16"),
    "big-endian UTF-16": ("\ufeffsep=,\n" + PLAIN).encode("utf-16-be"),
    "padded to Excel's last column": PLAIN.replace("\n", "," * 16_379 + "\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "pandas": TABLE.to_csv(),
    "pandas, twice": TABLE.reset_index().to_csv(),
    "pandas, no names": pd.DataFrame(ROWS).to_csv(),
    "pandas, no names or index": pd.DataFrame(ROWS).to_csv(index=False),
    "pandas, first row taken for names": "," + TABLE.to_csv(header=False).removeprefix("0,"),
    "decimal commas": "sep=;\n" + TABLE.to_csv(sep=";", decimal=",", index=False, header=False),
    "quoted decimal commas": TABLE.to_csv(decimal=",", index=False),
    "tabs": TABLE.to_csv(sep="\t", decimal=","),
    "spaces": PLAIN.replace(",", "  "),
    "padded": PLAIN.replace(",", " , "),
    "quotes": TABLE.to_csv(quoting=1),
    "another order": TABLE[["y", "end", "x", "id", "start"]].to_csv(index=False),
    "long names": "YouTube ID, start segment, end segment, X coordinate, Y coordinate\n" + PLAIN,
    "title and notes": ("Vidéos\n\n" + TABLE.assign(note="a, é").to_csv()).encode("cp1252"),
    "joined": TABLE[:1].to_csv() + "\ufeff" + TABLE[1:][["id", "start", "end", "y", "x"]].to_csv(index=False),
    "guarded ID": "'" + PLAIN,
}


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_read_alike(read, form):
    clips = read(FORMS[form])
    assert (rows_of(clips), clips.bad_rows) == (ROWS, [])
    assert (clips.rows, clips.video_count, clips.total_seconds) == (3, 3, pytest.approx(13.22))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("#NAME?,1,4,0.5,0.5", "formulas"),
        ("1.23457E+10,1,4,0.5,0.5", "no ID"),
        ("../up,1,4,0.5,0.5", "no ID"),
        ("a,4,4,0.5,0.5", "not after"),
        ("a,-1,4,0.5,0.5", "negative"),
        ("a,1,602,0.5,0.5", "limit is 600"),
        ("a,1,4,1.01,0.5", "outside the frame"),
        ("a,1,4,nan,0.5", "not a plain number"),
        ("a,inf,inf,0.5,0.5", "not a plain number"),
        ("a,1,4,0.5", "4 cells"),
        ("a,1,5,0,0,5,0,5", "8 cells"),
        ('a,"1,234","1,240",0.5,0.5', "decimal mark"),
        ('"a,1,4', "1 cells"),
    ],
)
@pytest.mark.parametrize("line", [1, 3])
def test_a_bad_row_costs_only_itself(read, text, problem, line):
    lines = PLAIN.splitlines()
    clips = read("\n".join([*lines[: line - 1], text, *lines[line - 1 :]]))
    [bad] = clips.bad_rows
    assert (rows_of(clips), bad.line, bad.text) == (ROWS, line, text)
    assert problem in bad.problem


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<html><style>\na, b, c, d, e {}\n", "no AVSpeech list. Line 1"),
        ("", "no rows"),
        ("id,start,end,x,y\n", "no rows"),
        (PLAIN.encode("utf-16-le"), "UTF-8"),
        ("id,start,duration,x,y\na,1,4,0.5,0.5\n", "Name them"),
        ("id,start,duration,x,y\na,1,4,0.5,0.5\n".replace(",", " "), "Name them"),
        ("a,1,4,640,360\n", "outside the frame"),
    ],
)
def test_a_file_that_is_no_list(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_a_line_of_20_million_cells_is_refused_in_little_memory(read):
    line = b"a,1,4,0.5,0.5" + b",1" * 20_000_000
    among_good_rows = b"\n".join([b"b,1,4,0.5,0.5", line, b"c,1,4,0.5,0.5"])
    tracemalloc.start()
    try:
        clips = read(among_good_rows)
        with pytest.raises(UserError, match=r"Line 1.*characters or more"):
            read(line)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [(bad.line, len(bad.text)) for bad in clips.bad_rows] == [(2, 200)]
    assert sorted(segment.line for [segment] in clips.videos(0)) == [1, 3]
    assert peak_bytes < 10_000_000


def test_the_order_depends_on_seed_and_ids_alone(read):
    lines = [f"v{video},{start},{start + 3},0.5,0.5" for video in range(30) for start in (9, 2, 2)]
    random.Random(0).shuffle(lines)
    clips = read("\n".join(lines))
    for seed in (0, 1):
        videos = list(clips.videos(seed))
        order = sorted((f"v{n}" for n in range(30)), key=lambda v: hashlib.sha256(f"{seed}:{v}".encode()).digest())
        assert [video[0].video_id for video in videos] == order
        assert all([segment.start_seconds for segment in video] == [2, 2, 9] for video in videos)
        assert all(lines[s.line - 1].startswith(f"{s.video_id},{s.start_seconds:g},") for v in videos for s in v)


ROW = st.builds(
    lambda video_id, start, length, x, y: (video_id, start, start + length, x, y),
    st.text("aZ019-_E", min_size=11, max_size=11),
    st.floats(0, 9000),
    st.floats(0.1, 500),
    st.floats(0, 1, allow_subnormal=False),
    st.floats(0, 1, allow_subnormal=False),
)


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.lists(ROW, min_size=1, max_size=4), st.sampled_from(",;\t"), st.sampled_from(".,"), *[st.booleans()] * 2)
def test_any_rows_survive_pandas(read, rows, delimiter, decimal, header, index):
    table = pd.DataFrame(rows, columns=TABLE.columns)
    assert rows_of(read(table.to_csv(sep=delimiter, decimal=decimal, header=header, index=index))) == rows


def test_real_lists(shared):
    for path in (shared / "data/avspeech").glob("*.csv"):
        clips = read_list(path)
        assert clips.rows + len(clips.bad_rows) == len(path.read_text().splitlines()) - ("pandas" in path.name)
        assert all("outside" in bad.problem or "#NAME?" in bad.problem for bad in clips.bad_rows)
