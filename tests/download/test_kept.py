"""`--keep-downloads` in a folder that also holds the user's files, or the downloads of version 0.1.0."""

import shutil

import pytest

from avgaze.pipeline.download.kept import OVERFLOW, RECORD, kept_downloads
from tests.download.clock import segment

ID = "-clockclip1"
MINE = b"the user's own"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "kept").mkdir()
    return tmp_path / "kept"


@pytest.fixture
def fetch(downloader, folder):
    """Download videos in one run, and give the bytes that the build would read of the last."""

    def run(*video_ids, route="whole", proven=False):
        fetcher = downloader(proven, route=route, keep_downloads=folder)
        for video_id in video_ids:
            with fetcher.fetch([segment(video_id, 6, 8)]) as (footage,):
                read = footage.path.read_bytes()
        return read

    return run


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(MINE)
    return sorted(folder / name for name in names)


@pytest.mark.parametrize("proven", [False, True])
def test_a_users_file_stays_and_the_download_is_kept_once_beside_it(fetch, folder, clocks, notes, proven):
    mine, _ = write(folder, f"{ID}.webm", "other.webm")
    assert fetch("other", ID, ID, proven=proven) == (clocks / f"{ID}.webm").read_bytes()
    assert len(notes) == 1 and "left alone" in notes[0]
    assert mine.read_bytes() == MINE
    assert kept_downloads(folder, ID) == ([folder / OVERFLOW / mine.name], [mine])


def test_files_that_only_have_a_videos_name_are_the_users(fetch, folder):
    mine = write(folder, f"{ID}.webm.part", f"{ID}.mp4", f"{ID}_6.000000_8.000000.mkv", f"old/{ID}.webm")
    fetch(ID)
    mine += write(folder, f"{ID}.mov")
    assert kept_downloads(folder, ID) == ([folder / f"{ID}.webm"], sorted(mine))
    assert {path.read_bytes() for path in mine} == {MINE}


def test_a_download_that_the_user_replaced_is_theirs(fetch, folder):
    fetch(ID)
    mine = write(folder, f"{ID}.webm", f"{OVERFLOW}/{ID}.webm")
    fetch(ID)
    assert kept_downloads(folder, ID) == ([folder / f"{OVERFLOW}-2/{ID}.webm"], mine)


def test_a_users_copy_of_the_same_bytes_stays_theirs_and_is_not_doubled(fetch, folder, clocks):
    mine = folder / f"{ID}.webm"
    shutil.copy(clocks / mine.name, mine)
    assert fetch(ID) == mine.read_bytes()
    assert kept_downloads(folder, ID) == ([], [mine])


def test_a_link_is_neither_replaced_nor_followed(fetch, folder, tmp_path):
    (link := folder / f"{ID}.webm").symlink_to(tmp_path / "unmounted.webm")
    fetch(ID)
    assert link.is_symlink() and not link.exists()
    assert kept_downloads(folder, ID) == ([folder / OVERFLOW / link.name], [link])


@pytest.mark.parametrize("route", ["whole", "section"])
def test_a_second_download_replaces_the_first(fetch, folder, notes, route):
    fetch(ID, ID, route=route)
    [kept] = set(folder.iterdir()) - {folder / RECORD}
    assert (kept_downloads(folder, ID), notes) == (([kept], []), [])


def test_a_download_that_a_kill_left_half_moved_is_reached(fetch, folder, monkeypatch):
    seen, move = [], shutil.move
    monkeypatch.setattr(shutil, "move", lambda *paths: seen.append((move(*paths), kept_downloads(folder, ID))))
    fetch(ID)
    [(half, found)] = seen
    assert found == ([half], [])


@pytest.mark.parametrize("then", ["nothing", "its corpus builds", "another corpus builds"])
def test_the_downloads_of_the_first_release_are_reached(fetch, folder, clocks, then):
    fetch(ID, route="section")
    (folder / RECORD).unlink()
    shutil.copy(clocks / f"{ID}.webm", folder)
    write(folder, f"{ID}.mp4.part", f"{ID}_0.000000_3.000000.mkv.part")
    old = sorted(folder.iterdir())
    mine = write(folder, f"films/{ID}.mp4")
    write(folder, f"{ID}_2.mp4", f"{ID}_2_0.000000_3.000000.mkv.part")  # of another video
    if then != "nothing":
        fetch(ID, proven=then == "its corpus builds")
        fetch(ID, route="section")
    assert kept_downloads(folder, ID) == (old, mine)


def test_a_folder_that_is_gone_holds_nothing(tmp_path):
    assert kept_downloads(tmp_path / "gone", ID) == ([], [])
