import pytest

from avgaze.flows.settings import BuildConfig, load_settings
from avgaze.labelers.errors import UserError
from tests.corpora import avgaze


def test_flags_win_and_the_files_paths_count_from_its_folder(tmp_path):
    text = '\ufeffmax-pose-std = 0.2\r\nchunks = 5\r\nweights = "models"\r\nproxy = "http://me:s3cr3t@proxy"\r\n'
    (file := tmp_path / "settings.toml").write_bytes(text.encode())
    settings = load_settings(file, {"chunks": 9})
    assert (settings.max_pose_std, settings.chunks, settings.weights) == (0.2, 9, tmp_path / "models")
    assert settings.proxy.get_secret_value().endswith("s3cr3t@proxy") and "s3cr3t" not in repr(settings)


def test_the_environment_lies_between_flags_and_the_file(tmp_path, monkeypatch):
    (file := tmp_path / "settings.toml").write_text("chunks = 1\nseed = 1\nworkers = 1")
    for name, value in {"CHUNKS": "2", "SEED": "2", "WORKERS": "", "PROXY": "http://proxy", "OTHER": "x"}.items():
        monkeypatch.setenv(f"AVGAZE_{name}", value)
    settings = load_settings(file, {"chunks": 3})
    assert (settings.chunks, settings.seed, settings.workers) == (3, 2, 1)
    assert settings.proxy.get_secret_value() == "http://proxy"
    monkeypatch.setenv("AVGAZE_FRAMES", "2")
    with pytest.raises(UserError, match=r"^AVGAZE_FRAMES: must be an odd number from 1 to 25$"):
        load_settings(file, {})


def test_a_deployment_refuses_a_secret():
    from avgaze.flows.build import build

    for settings in ({"proxy": "http://me:s3cr3t@proxy"}, BuildConfig(proxy="http://me:s3cr3t@proxy")):
        with pytest.raises(UserError, match="AVGAZE_PROXY"):
            build.to_deployment("mine", parameters={"settings": settings})


@pytest.mark.parametrize(
    "content, message",
    [
        (b"max_pose_sdt = 1", "did you mean max_pose_std"),
        (b"[build]\nchunks = 1", "build: no such setting"),
        (b"chunks = 50.000", "chunks: .*integer"),
        (b'chunks = "50.000"', "chunks: .*integer"),
        (b"chunks = true", "chunks: .*integer"),
        (b"max_pose_std = 0,1", "not valid TOML.*line 1"),
        (b"max_pose_std = nan", "max_pose_std"),
        (b'labelers = "best"', "'embedded', 'accurate' or 'paper'"),
        (b"max_pose_std = 1\nmax-pose-std = 2", "twice"),
        ("chunks = 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_wrong_file_names_the_cause(tmp_path, content, message):
    (file := tmp_path / "settings.toml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_settings(file, {})


@pytest.mark.parametrize(
    "args, message",
    [
        (["build", "absent.mp4", "--out", "c"], "absent.mp4 does not exist"),
        (["build", ".", "--out", "c", "--chunks", 0], "--chunks: Input should be greater"),
        (["build", ".", "--out", "c", "--config", "absent.toml"], "absent.toml: No such file"),
        (["build", "--out", "c"], "Give an input"),
        (["train", ".", "--frames", 2], "--frames: must be"),
        (["status", "."], "is not a corpus"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(tmp_path, args, message):
    done = avgaze(*args, cwd=tmp_path, check=False)
    assert done.returncode == 1 and message in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.parametrize("url", ["memory://me:s3cr3t@place/corpus", "nosuch://place/corpus?key=s3cr3t"])
def test_a_corpus_url_that_cannot_be_read_shows_no_secret(url):
    done = avgaze("status", url, check=False)
    assert done.returncode == 1 and "place/corpus" in done.stderr and "s3cr3t" not in done.stderr
