from avgaze.pipeline.corpus.snapshot import open_corpus
from tests.corpora import avgaze


def test_the_demo_renders_builds_and_trains(tmp_path):
    done = avgaze("demo", cwd=tmp_path)
    demo = tmp_path / "avgaze-demo"
    manifest = open_corpus(demo / "corpus").manifest
    assert "rendered, not filmed" in done.stdout and "Next: avgaze evaluate" in done.stdout
    assert manifest.funnel.clips == {"done": 12} and manifest.version.chunks > 100
    assert (demo / "corpus/reports/v0001.html").exists() and list(demo.rglob("*.ckpt"))


def test_the_demo_leaves_another_folder_alone(tmp_path):
    (tmp_path / "mine.txt").touch()
    assert "not a demo's folder" in avgaze("demo", "--out", tmp_path, check=False).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
