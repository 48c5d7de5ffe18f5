"""What a caller may hand a flow by mistake."""

from pathlib import Path

import pytest

from avgaze.flows import parameters
from avgaze.flows.redaction import redact
from avgaze.labelers.errors import UserError
from tests.corpora import build, relabel


def test_a_generator_of_inputs_is_read_once():
    assert parameters.for_a_call({"inputs": (name for name in "ab")})["inputs"] == ["a", "b"]


def test_no_inputs_make_no_corpus(tmp_path):
    with pytest.raises(UserError, match="at least one input"):
        build(tmp_path / "corpus")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", [str, Path])
def test_a_urls_password_is_hidden_even_in_a_path(kind):
    url = kind("s3://joe:hunter2@bucket/corpus")
    assert "hunter2" not in redact(f"{url} failed") + str(parameters.for_the_record({"inputs": [url], "out": url}))
    with pytest.raises(UserError, match="in a folder on this machine"):
        relabel(Path(url))


def test_a_labeler_in_the_script_itself_is_refused_before_any_work(tmp_path):
    (video := tmp_path / "video.mp4").touch()
    with pytest.raises(UserError, match="a module of its own"):
        build(tmp_path / "corpus", video, gaze="__main__:MyGaze")
    assert not (tmp_path / "corpus").exists()
