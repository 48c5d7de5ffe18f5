import logging

import pytest


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """45 chunks to train on, 8 to validate on and 24 to test on."""
    from tests.trainer.corpora import small_corpus

    return small_corpus(tmp_path_factory.mktemp("small") / "corpus")


@pytest.fixture(scope="session")
def learnt(tmp_path_factory):
    """The folder of an audio-visual run that is long enough to learn the rendered heads."""
    from avgaze.trainer.training.fitting import train
    from tests.trainer.corpora import TINY, changed, rendered, write_corpus

    folder = tmp_path_factory.mktemp("learnt")
    splits = {"train": rendered(range(24)), "validation": rendered([24, 25]), "test": rendered(range(26, 32))}
    settings = changed(TINY, epochs=10, batch_size=16)
    return train(write_corpus(folder / "corpus", **splits), settings, folder / "run", "cpu")


@pytest.fixture(autouse=True)
def blank_curves(monkeypatch):
    """Drawing takes as long as a tiny run. `learnt` is made before this applies, so its curves are real."""
    from matplotlib.figure import Figure

    monkeypatch.setattr("avgaze.trainer.training.callbacks._draw_curves", lambda *_: Figure((0.1, 0.1)))


@pytest.fixture
def small_backbone(monkeypatch):
    """One layer in the ResNet's place, for tests of what lies around it in many variants. `learnt` has the real one."""
    from torch import nn

    def create(*_, **__):
        return nn.Sequential(nn.Conv2d(3, 32, 8, 8), nn.BatchNorm2d(32), nn.ReLU(), nn.Flatten())  # 512 from 32 px

    monkeypatch.setattr("timm.create_model", create)


@pytest.fixture
def logged():
    """The trainer's messages, however the command line has set up logging earlier in this process."""
    lines, logger, handler = [], logging.getLogger("avgaze.trainer"), logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    yield lines
    logger.removeHandler(handler)
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def avgaze(monkeypatch, capsys):
    """Run a command in this process, which spares importing torch again. Gives its status, output and errors."""
    from avgaze.flows.cli import app as cli

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["avgaze", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def bucket_url(monkeypatch):
    """An empty bucket on an S3 server on loopback."""
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    s3fs.S3FileSystem.clear_instance_cache()
    store = s3fs.S3FileSystem()
    store.mkdir("training")
    yield "s3://training"
    store.invalidate_cache()
    store.rm("training", recursive=True)  # moto keeps its buckets for the life of the process
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()
