import numpy as np
import PIL.Image
import pytest

from avgaze.labelers.errors import UserError
from avgaze.pipeline.stills.images import UnusableStillError, read_image
from avgaze.pipeline.stills.inputs import Still, list_stills

PLAIN = "file,x0,y0,x1,y1,gaze_pitch_deg,gaze_yaw_deg\nin/café.jpg,1.5,2,30,40,-10,5\n"
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , "),
        PLAIN.replace("/", "\\"),
        "sep=;\n" + PLAIN.replace(",", ";").replace("1.5", "1,5"),
        "Our photos,,\n\n" + PLAIN + ",,,,,,\n\n",
        ',Gaze yaw deg,File,X0,Y0,X1,Y1,gaze_pitch_deg,note\n0,5,"in/café.jpg",1.5,2,30,40,−10,"a, b"',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    [still] = list_stills([tmp_path / "t.csv"])
    assert still == Still(still.name, tmp_path / "in/café.jpg", (1.5, 2, 30, 40), None, (-10, 5))


@pytest.mark.parametrize(("encoding", "name"), [("utf-16", "café.jpg"), ("cp1252", "a.jpg")])
def test_excels_other_encodings_are_read(tmp_path, encoding, name):
    (tmp_path / "t.txt").write_bytes(f'"file"\tnote\r\n{name}\tRenée\r\n'.encode(encoding))
    assert list_stills([tmp_path / "t.txt"]) == [Still(name, tmp_path / name)]


def test_a_row_may_leave_out_its_box_and_truth(tmp_path):
    (tmp_path / "t.csv").write_text("file,x0,y0,x1,y1,pitch_deg,yaw_deg,roll_deg\na.jpg,,,,,NA,NA,NA\nb.jpg\n")
    assert list_stills([tmp_path / "t.csv"]) == [Still(name, tmp_path / name) for name in ("a.jpg", "b.jpg")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no column named file"),
        (b"file\n", "holds no pictures"),
        (b"file,x0,y0\na,1,2", "each of x0, y0, x1, y1 once"),
        (b"file,x0,y0,x1,y1\na,1,2,30,", "line 2: y1 is ''"),
        (b"file,x0,y0,x1,y1\n\na,1,2,inf,40", "line 3: x1 is 'inf'"),
        (b"file,x0,y0,x1,y1\na,0.1,0.1,0.6,0.7", "in pixels"),
        (b"file,x0,y0,x1,y1\na,100,100,50,50", "left, top, right and bottom"),
        (b"file,x0,y0,x1,y1\na,1,5,2,30,40", "6 values under 5 columns"),
        (PLAIN.encode("cp1252"), "line 2: .* not UTF-8"),
    ],
)
def test_a_bad_table_names_the_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        list_stills([tmp_path / "t.csv"])


def test_a_folder_gives_its_pictures_and_no_hidden_files(tmp_path):
    for name in ("b.JPG", "a/c.png", "._b.JPG", ".thumbs/d.png", "notes.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [still.path for still in list_stills([tmp_path])] == [tmp_path / "a/c.png", tmp_path / "b.JPG"]


def test_a_picture_is_turned_as_its_exif_says(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "p.png", exif=exif)
    assert (read_image(tmp_path / "p.png") == PIXELS).all()


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        (PIXELS[..., 0], PIXELS[..., [0, 0, 0]]),
        (PIXELS[..., 0] * np.uint16(257), PIXELS[..., [0, 0, 0]]),
        (np.dstack([PIXELS, np.full((6, 9), 255, np.uint8)]), PIXELS),
        (np.dstack([PIXELS, np.zeros((6, 9), np.uint8)]), PIXELS * 0),
    ],
    ids=["grey", "16-bit", "opaque", "transparent"],
)
@pytest.mark.parametrize("name", ["p.png", "p.tif"])
def test_any_kind_of_pixel_becomes_rgb(tmp_path, name, stored, shown):
    PIL.Image.fromarray(stored).save(tmp_path / name)
    assert (read_image(tmp_path / name) == shown).all()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"<html>", "not a picture"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not a picture"),
        (b"P6 100 100 255 short", "unreadable"),
        (b"P6 12000 12000 255 ", "120 megapixels"),
        (b"P6 90000 90000 255 ", "120 megapixels"),
    ],
)
def test_a_bad_picture_names_the_cause(tmp_path, content, cause):
    (tmp_path / "p.jpg").write_bytes(content)
    with pytest.raises(UnusableStillError, match=cause):
        read_image(tmp_path / "p.jpg")
