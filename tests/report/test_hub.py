"""The real command and the real huggingface_hub, against a stand-in for the Hub."""

import os
import re

import pytest
import yaml

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.publish import publish
from tests.corpora import avgaze
from tests.made_corpora import commit_version, commit_without, three_splits
from tests.report.hub import REPOSITORY, Hub

URL = f"hf://datasets/{REPOSITORY}"


@pytest.fixture
def hub():
    with Hub() as hub:
        yield hub
        hub.shutdown()


@pytest.fixture
def root(tmp_path):
    commit_version(tmp_path / "corpus", three_splits())
    return tmp_path / "corpus"


@pytest.fixture
def run(hub, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
    environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hf"), "HF_TOKEN": "made-up"}
    environment |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return lambda *arguments, **options: avgaze(*arguments, env=environment, **options)


def test_each_publish_is_one_commit_from_a_new_repository_to_a_takedown(hub, root, run):
    hub.uploads_left = 2
    assert "run this again" in run("publish", root, URL, check=False).stderr
    assert (hub.visibility, hub.commits, list(hub.files)) == ("private", [], [".gitattributes"])

    hub.uploads_left = 1  # what has arrived is not sent again
    run("publish", root, URL)
    assert hub.commits == ["Publish v1 (12 chunks)"]
    card = yaml.safe_load(hub.files["README.md"].split(b"---\n")[1])
    assert card["license"] == "other" and re.fullmatch(r"[a-z0-9.-]+", card["license_name"])
    named = {path for split in card["configs"][0]["data_files"] for path in split["path"]}
    assert named == {path for path in hub.files if path.endswith(".parquet")} and len(named) == 3
    run("publish", root, URL)
    assert len(hub.commits) == 1

    hub.uploads_left = 3
    commit_without(root, video_id="b")
    assert "super_squash_history" in run("publish", root, URL).stdout
    assert hub.commits[1:] == ["Publish v1 (9 chunks)"] and b"| train | 3 |" in hub.files["README.md"]
    assert not any(b"b.mp4" in data for data in hub.files.values())
    run("verify", URL)


def test_other_peoples_files_and_commits_are_left_alone(hub, root, run):
    hub.files = {".gitattributes": b"", "README.md": b"mine", "data.csv": b"mine"}
    assert "is not empty" in run("publish", root, URL, check=False).stderr
    del hub.files["data.csv"]
    hub.after_upload = lambda: hub.commits.append("someone else's")
    assert "A commit has happened since" in run("publish", root, URL, check=False).stderr
    assert list(hub.files) == [".gitattributes", "README.md"]
    run("publish", root, URL)
    assert hub.files["README.md"] == b"mine" and "manifests/000001.json" in hub.files


def test_only_a_dataset_repository_is_published_to(tmp_path):
    with pytest.raises(UserError, match="hf://datasets/OWNER/NAME"):
        publish(commit_version(tmp_path, three_splits()), f"hf://{REPOSITORY}")
