import pytest

from avgaze.labelers.errors import UserError
from avgaze.pipeline.outputs import Output


def output_at(path):
    return Output(path, "ours", lambda found: found.read_text().startswith("ours"), "--out")


def write(path, text):
    with output_at(path).writing() as unfinished:
        unfinished.write_text(text)


def test_an_output_replaces_its_earlier_self_even_through_a_link(tmp_path):
    write(path := tmp_path / "new/out", "ours 1")
    (link := tmp_path / "link").symlink_to(path)
    write(link, "ours 2")
    assert (link.is_symlink(), path.read_text(), list(path.parent.iterdir())) == (True, "ours 2", [path])


@pytest.mark.parametrize("name", ["mine", "empty", "folder", "link", "dangling", "loop", "mine/below", "dangling/a/b"])
def test_anything_else_is_refused(tmp_path, name):
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "empty").touch()
    (tmp_path / "folder").mkdir()
    for link, target in {"link": "mine", "dangling": "gone", "loop": "loop"}.items():
        (tmp_path / link).symlink_to(target)
    before = set(tmp_path.iterdir())
    with pytest.raises(UserError, match="left alone"):
        write(tmp_path / name, "ours")
    assert (set(tmp_path.iterdir()), (tmp_path / "mine").read_text()) == (before, "mine")


def test_an_earlier_output_is_refused_if_it_is_an_input(tmp_path):
    write(path := tmp_path / "out", "ours")
    (other_name := tmp_path / "in").hardlink_to(path)
    with pytest.raises(UserError, match="also an input"):
        output_at(path).check([tmp_path / "gone", other_name])


def test_a_file_that_appears_during_the_work_stays(tmp_path):
    with pytest.raises(UserError, match="left alone"), output_at(path := tmp_path / "out").writing() as unfinished:
        unfinished.write_text("ours")
        path.write_text("mine")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("mine", [path])
