"""Other people's readers, run as the docs give them."""

import io
import re
import shutil
from pathlib import Path

import datasets
import PIL.Image
import pyarrow.parquet as pq
import pytest

from avgaze.pipeline.corpus.card import COLUMNS
from avgaze.pipeline.corpus.columns import schema_for
from avgaze.pipeline.corpus.publish import publish
from avgaze.pipeline.corpus.writer import open_writer
from tests.made_corpora import commit_version, commit_without, three_splits, video_rows

PAGE = (Path(__file__).parents[2] / "docs" / "using-the-corpus.md").read_text("utf-8")
RECIPES = {re.match(r"import (\w+)", code)[1]: code for code in re.findall(r"```python\n(.*?)```", PAGE, re.S)}


@pytest.fixture(autouse=True)
def private_datasets(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


@pytest.fixture
def run(tmp_path, monkeypatch):
    commit_version(tmp_path / "corpus", three_splits(), name="v0001", set_aside=[("train", video_rows("rejected"))])
    monkeypatch.chdir(tmp_path)

    def run(library):
        exec(RECIPES[library], names := {})
        return names

    return run


def videos_by_split(folder):
    return {split: set(rows["video_id"]) for split, rows in datasets.load_dataset(str(folder)).items()}


def test_every_recipe_is_tested_and_has_three_lines():
    assert {name: len(code.splitlines()) for name, code in RECIPES.items()} == dict.fromkeys(
        ["datasets", "pyarrow", "pandas", "duckdb"], 3
    )


def test_datasets_gives_three_splits_with_decoded_pictures(run):
    names = run("datasets")
    assert names["splits"].num_rows == {"train": 6, "validation": 3, "test": 3}
    assert names["splits"]["test"].column_names == schema_for(7).names
    assert names["picture"].size == (256, 256)
    assert names["splits"]["test"].with_format("numpy")[0]["fbank"].shape == (55, 40)
    streamed = next(iter(datasets.load_dataset("corpus/current", split="train", streaming=True)))
    assert streamed["frames"][3].tobytes() == names["picture"].tobytes()


def test_pyarrow(run):
    assert PIL.Image.open(io.BytesIO(run("pyarrow")["jpeg"])).size == (256, 256)


def test_pandas(run):
    assert run("pandas")["confidence"].to_dict() == pytest.approx({"a": 0.8, "b": 0.8})


def test_duckdb(run):
    assert dict(run("duckdb")["targets"]) == {f"{video}-{n}": [0, 0, -1] for video in "ab" for n in range(3)}


def test_datasets_follows_the_corpus_and_not_its_cache(tmp_path):
    one, other = tmp_path / "one", tmp_path / "other copy"
    commit_version(one, three_splits())
    assert videos_by_split(one / "versions/v1") == {"train": {"a", "b"}, "validation": {"c"}, "test": {"d"}}
    commit_without(one, video_id="c")
    assert videos_by_split(one / "versions/v1") == {"train": {"a", "b"}, "test": {"d"}}
    commit_version(other, [("test", video_rows("e"))], set_aside=[("train", video_rows("rejected"))])
    assert videos_by_split(other / "versions/v1") == {"test": {"e"}}


def test_the_card_says_what_the_folder_holds(tmp_path):
    commit_version(tmp_path, three_splits(), set_aside=[("train", video_rows("rejected", 2))])
    card = (tmp_path / "versions/v1/README.md").read_text("utf-8")
    assert list(COLUMNS) == schema_for(7).names
    for fact in ("| train | 6 |", "holds 2 more", "| head pose | head_pose | MIT |", "Every label was made by a model"):
        assert fact in card


def videos_under(folder):
    """As a reader who takes every Parquet file finds them."""
    return {one for path in folder.glob("*/*.parquet") for one in pq.read_table(path)["video_id"].to_pylist()}


@pytest.mark.parametrize("path", ["", "current"])
def test_one_path_always_gives_the_current_version_alone(tmp_path, path):
    root, rejected = tmp_path / "corpus", [("train", video_rows("rejected"))]
    commit_version(root, three_splits(), set_aside=rejected)
    assert videos_by_split(root / path) == {"train": {"a", "b"}, "validation": {"c"}, "test": {"d"}}
    commit_version(root, three_splits()[1:3], name="v2", set_aside=rejected)
    assert videos_by_split(root / path) == {"train": {"b"}, "validation": {"c"}}
    assert videos_under(root / "current") == {"b", "c"}
    commit_without(root, video_id="c")
    root = root.rename(tmp_path / "moved")
    assert videos_by_split(root / path) == {"train": {"b"}} and videos_under(root / "current") == {"b"}
    commit_without(root, video_id="b")
    with pytest.raises(FileNotFoundError, match="this-version-has-no-chunks"):
        datasets.load_dataset(str(root / path))


def test_a_published_copys_root_gives_its_current_version(tmp_path):
    publish(commit_version(tmp_path / "corpus", three_splits()), str(tmp_path / "copy"))
    publish(commit_version(tmp_path / "corpus", three_splits()[:1], name="v2"), str(tmp_path / "copy"))
    assert videos_by_split(tmp_path / "copy") == {"train": {"a"}}


def test_a_copy_that_turned_the_links_into_files_keeps_no_forgotten_video_in_them(tmp_path):
    commit_version(tmp_path / "corpus", three_splits())
    root = shutil.copytree(tmp_path / "corpus", tmp_path / "copied", symlinks=False)
    commit_without(root, video_id="a")
    assert videos_under(root / "current") == {"b", "c", "d"} and (root / "current").is_symlink()
    assert not any(b"a.mp4" in path.read_bytes() for path in root.rglob("*.parquet"))


def test_a_users_own_current_and_readme_stay(tmp_path):
    commit_version(tmp_path, three_splits())
    (tmp_path / "current").unlink()
    for name in ("current", "README.md"):
        (tmp_path / name).write_text("mine")
    with open_writer(tmp_path, "build"):
        assert (tmp_path / "current").read_text() == (tmp_path / "README.md").read_text() == "mine"
    assert videos_by_split(tmp_path).keys() == {"train", "validation", "test"}
