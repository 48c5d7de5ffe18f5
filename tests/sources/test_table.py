"""A table reads the same however it was saved, and what is in doubt is named."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avgaze.labelers.errors import UserError
from avgaze.pipeline.sources.remote import Remote, locate
from avgaze.pipeline.sources.table_rows import parse_row
from avgaze.pipeline.stages.inputs import read_inputs
from avgaze.pipeline.stages.speakers import Speakers

PLAIN = "file,start,end,x,y,speaker,split\ns/a.mp4,2.5,65,0.5,0.25,Zoë,test\nb.mp4,,,,,7,\n"
ROWS = [("s/a.mp4", 2.5, 65, (0.5, 0.25), "Zoë", "test"), ("b.mp4", 0, math.inf, None, "7", None)]


@pytest.fixture
def read(tmp_path):
    (tmp_path / "s").mkdir()
    for name in ("s/a.mp4", "b.mp4"):
        (tmp_path / name).write_text(name)

    def read(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return read_inputs([tmp_path / "t.csv"])[0]

    return read


def said(one):
    rows = ((file.source, file.row) for file in one.content)
    return [(name, r.start_seconds, r.end_seconds, r.point_xy, r.speaker, r.split) for name, r in rows]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PLAIN, "utf-8"),
        (PLAIN.replace("\n", "\r\n"), "utf-8-sig"),
        (PLAIN.replace(",", "\t"), "utf-16"),
        ("sep=;\n" + PLAIN.replace(",", ";").replace("2.5", "2,5").replace("0.", "0,"), "utf-8"),
        ("File,takes.xlsx\n\n" + PLAIN.replace("\n", ",,\n,,,\n"), "utf-8"),
        (PLAIN.replace("2.5,65", "12:00:02.5 AM,1:05").replace("s/", ".\\s\\").replace("test", "Test"), "utf-8"),
        (PLAIN.replace("2.5,65", "0 days 00:00:02.500000,65 s").replace(",,,,", ",NA,NA,NA,NA"), "utf-8"),
        (
            ',Notes, Speaker ,FILE,y,x,End,Start,split\n0,"a,\nb",Zoë,s/a.mp4,25%,.5,65,2.5,test\n1,o"dd,7,b.mp4\n',
            "utf-8",
        ),
        (PLAIN.replace("b.mp4,,,,,7,", "speaker,file\n7,b.mp4"), "utf-8"),
    ],
)
def test_a_table_reads_as_it_was_saved(read, text, encoding):
    one = read(text, encoding)
    assert (said(one), one.table.bad_rows) == (ROWS, [])


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("b.mp4,5,4", "not after the start"),
        ("b.mp4,-1", "not a time"),
        ("b.mp4,00:00:01:12", "not a time"),
        ("b.mp4,1:75", "not a time"),
        ('b.mp4,"1,250"', "thousands"),
        ("b.mp4,,,0.5", "both x and y"),
        ("b.mp4,,,320,240", "from 0 to 1"),
        ("b.mp4,,,,,#REF!", "#REF!"),
        ("b.mp4,,,,,,holdout", "not train, validation or test"),
        ("b.mp4,1,5,2,5,0,5,0,5", "9 cells"),
        ("c.mp4", "no such file"),
        ('"b.mp4,1,2', "no such file"),
        ("s", "a folder"),
        (",1,2", "names no file"),
    ],
)
def test_a_bad_row_is_named_by_its_line_and_costs_no_other_file(read, caplog, row, problem):
    one = read(PLAIN.replace("\nb.mp4", f"\n{row.replace('b.mp4', 'other.mp4')}\nb.mp4"))
    [bad] = one.table.bad_rows
    assert said(one) == ROWS and bad.line == 3 and problem in bad.problem and "t.csv line 3" in caplog.text


@pytest.mark.parametrize(
    ("lines", "built"),
    [
        ("a.mp4,,ann,tset|b.mp4,,ann", "cd"),
        ("a.mp4,,ann,test,dark, retake|b.mp4,,ann", "cd"),
        ("a.mp4,1,5,ann,test,dark|b.mp4,,Ann", "cd"),
        ("a.mp4,ann,test|b.mp4,,ann", "cd"),
        ('a.mp4,,Lee, Ann,test,dark|b.mp4,,"Lee, Ann"', "cd"),
        ("a.mp4,-1,,test|a.mp4,1", "bcd"),
        ("a.mp4,-1,ann|b.mp4,,ann", "bcd"),
        ("a.mp4,-1,ann,test|b.mp4,,ann,test", "bcd"),
        ("a.mp4,-1,ann,test|b.mp4,,ann,train", "cd"),
        ("a.mp4,-1,ann,test|b.mp4,,ann|b.mp4,1,bob|c.mp4,,bob", "d"),
        ("a.mp4,-1,more,test", "bc"),
    ],
)
def test_a_bad_row_holds_back_all_that_its_split_may_bind(tmp_path, lines, built):
    (folder := tmp_path / "f").mkdir()
    for name in "abcd":
        (folder / f"{name}.mp4").write_text(name)
    for name, rows in {"t.csv": lines, "u.csv": "d.mp4,,more"}.items():
        (tmp_path / f"{name}.mp4").touch()
        text = "".join(f"f/{row}\n" for row in rows.split("|"))
        (tmp_path / name).write_text(f"file,start,speaker,split,note\n{text}{name}.mp4\n")
    inputs = read_inputs([tmp_path / "t.csv", tmp_path / "u.csv", folder])
    assert "".join(sorted({f.path.stem for one in inputs for f in one.content if f.path.parent == folder})) == built


def test_a_bad_rows_split_holds_back_the_other_pieces_of_its_recording(read, tmp_path):
    (tmp_path / "s/u5MPyrRJPmc_5.0_9.0.mp4").touch()
    read("file,start,split\nu5MPyrRJPmc_1.0_2.0.mp4,-1,test\nb.mp4\n")
    assert [file.source for file in read_inputs([tmp_path / "t.csv", tmp_path / "s"])[1].content] == ["a.mp4"]


def test_the_split_of_a_row_that_is_held_back_still_binds(read):
    one = read("file,start,speaker,split\ns/a.mp4,-1\ns/a.mp4,1,ann,test\nb.mp4,,ann\n")
    assert list(Speakers([one], []).claims[one.content[0].recording].splits) == ["test"]


def test_a_folder_with_a_table_of_speakers_or_splits_needs_it_as_an_input(read, tmp_path):
    for text in ("file,start\nb.mp4,1\n", "the file names a speaker\n", "frame,split\n1,test\n"):
        (tmp_path / "t.csv").write_text(text)
        assert read_inputs([tmp_path])
    for text, encoding in ((PLAIN, "utf-16"), ("file;split\nb.mp4;test\n", "utf-8")):
        read(text, encoding)
        with pytest.raises(UserError, match=r"holds t\.csv"):
            read_inputs([tmp_path])
        assert read_inputs([tmp_path, tmp_path / "t.csv"])[1].table


def test_a_missing_value_is_no_speaker():
    names = ["NA", "n/a", "NaN", "NULL", "None", "-", "Nan"]
    assert [parse_row("t", 2, {"file": "a", "speaker": name}, ".").speaker for name in names] == [""] * 6 + ["Nan"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,speeker\nb.mp4,a", "'speeker', and none named speaker"),
        ("file,Speaker ID\nb.mp4,a", "'Speaker ID'"),
        ("file,start_time\nb.mp4,1", "'start_time'"),
        ("file,spilt\nb.mp4,test", "'spilt'"),
        ("filename,speaker\nb.mp4,a", "rename 'filename'"),
        ("file,end,End\nb.mp4,1,2", "two columns"),
        ("file\n", "has no rows"),
        ("file\nc.mp4", "line 2: c.mp4: no such file"),
        ("file,speaker,split\nb.mp4,Ann,test\ns/a.mp4,ann,train", "line 2 puts speaker ann in test, and t.csv line 3"),
        ("file,end,split\nb.mp4,1,test\nb.mp4,2,train", "one recording"),
        ("file,speaker\nb.mp4,ann\nb.mp4,bob", "the same footage to two speakers"),
    ],
)
def test_a_table_that_is_in_doubt_is_refused(read, text, message):
    with pytest.raises(UserError, match=message):
        Speakers([read(text)], [])


def test_an_accent_may_be_spelt_either_way(read, tmp_path):
    (tmp_path / "cafe\u0301.mp4").touch()
    assert read("file\ncaf\u00e9.mp4").content[0].path.exists()


def test_other_columns_are_ignored(read):
    assert said(read("title,file,state,take,site,send,speaker,speaker_name\n1,b.mp4,2,3,4,5,7,8")) == ROWS[1:]


def test_a_list_stays_a_list(read):
    assert read("file,0.0,1.5,0.5,0.5\n").is_list
    assert read("id,start,end,x,y,file\nu5MPyrRJPmc,0,1,0.5,0.5,b.mp4\n").is_list
    assert read("id,start,end,x,y,file\n1,0,1,0.5,0.5,b.mp4\n").table


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(0, 86_399_999), st.sampled_from(".,"))
def test_a_clock_time_is_its_seconds(ms, mark):
    tail = f"{ms // 1000 % 60:02d}{mark}{ms % 1000:03d}"
    for text in (f"{ms // 3_600_000}:{ms // 60_000 % 60:02d}:{tail}", f"{ms // 60_000}:{tail}"):
        assert parse_row("t", 2, {"file": "a", "start": text}, ".").start_seconds == pytest.approx(ms / 1000)


def test_a_file_counts_from_a_remote_tables_folder():
    assert locate("s3:/b/x/t.csv").beside("../y/a #1.mp4") == Remote("s3://b/y/a #1.mp4")
    assert Remote("https://h/x/t.csv?key=1/2").beside("a #1.mp4") == Remote("https://h/x/a%20%231.mp4")
