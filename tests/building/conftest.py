import pytest

from avgaze.pipeline.rendering import Pose
from tests.clip_fixtures import clips, corpus, render_speakers  # noqa: F401
from tests.corpora import build, rows


@pytest.fixture(scope="session")
def rendered(tmp_path_factory):
    """Four steady speakers, of five windows each. The last one's head is turned for its last two."""
    turning = Pose(0.6), Pose(0.8, 0, 28)
    return render_speakers(tmp_path_factory.mktemp("rendered"), [(Pose(0),)] * 3 + [turning])


@pytest.fixture(scope="session")
def reference(rendered, tmp_path_factory):
    """The rows of an undisturbed build."""
    build(folder := tmp_path_factory.mktemp("reference"), rendered)
    return rows(folder)
