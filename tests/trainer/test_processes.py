"""Training with more than one process: ranks, loaders on an S3 server, and the hand-off from a flow."""

import json
import signal
import subprocess
import sys

import psutil
import pytest
import s3fs
import torch

from avgaze.labelers.geometry import degrees_between
from avgaze.pipeline.corpus.snapshot import open_corpus
from avgaze.trainer.architecture import Architecture
from avgaze.trainer.checkpoint import load_checkpoint
from avgaze.trainer.data.index import read_index
from avgaze.trainer.data.loading import Batches
from avgaze.trainer.data.order import SamplerConfig
from avgaze.trainer.training.run import read_metrics
from tests.trainer.corpora import BY_EAR, changed

BUILD_THEN_TRAIN = """
import logging, os, sys
from pathlib import Path

if __name__ == "__main__":
    import avgaze
    from prefect import flow, get_client

    corpus, folder = map(Path, sys.argv[1:])
    os.environ["AVGAZE_URL_TEMPLATE"] = "http://127.0.0.1/{id}?token=hunter2"
    logging.getLogger("avgaze").addHandler(logging.StreamHandler(sys.stdout))

    @flow
    def build():
        print("building", flush=True)
        settings = avgaze.TrainConfig(
            pretrained=False, input_px=32, frames=1, epochs=1, batch_size=8, devices=2, precision="bf16-mixed",
            device="cpu",
        )
        return avgaze.train(corpus, settings, folder / "run")

    build()
    with get_client(sync_client=True) as client:
        [subflow] = [run for run in client.read_flow_runs() if run.parent_task_run_id]
    (folder / "subflow.json").write_text(subflow.model_dump_json())
"""


def test_a_flow_hands_off_to_two_ranks_in_mixed_precision_and_builds_once(small, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    monkeypatch.setenv("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "300")
    (tmp_path / "build.py").write_text(BUILD_THEN_TRAIN)
    command = [sys.executable, tmp_path / "build.py", small.root.path, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert (done.returncode, done.stdout.count("building")) == (0, 1), done.stderr
    assert "for looking into the lens" in done.stdout
    assert (
        done.stdout.count("Step 1/3 of epoch 1") == done.stdout.count("Epoch 1/1") == 1
    )  # rank 0's log reaches this process
    subflow = (tmp_path / "subflow.json").read_text()
    assert (json.loads(subflow)["state_type"], "hunter2" in subflow) == ("COMPLETED", False)
    assert torch.load(tmp_path / "run/last.ckpt", weights_only=True)["global_step"] == 3  # 45 chunks, 16 a step

    # The logged figure is over both ranks' halves of the validation split.
    model, index = load_checkpoint(tmp_path / "run").model, read_index(small, "validation")
    [batch] = Batches(small, "validation", index, model.architecture, SamplerConfig(8)).epoch()
    gaze = model(batch.frames, batch.fbank).gaze
    [logged] = read_metrics(tmp_path / "run")
    assert logged["validation_gaze_deg"] == pytest.approx(degrees_between(gaze, index.gaze).mean(), abs=0.1)


def test_ranks_listen_on_loopback_only_and_die_with_a_killed_background_job(small, tmp_path):
    endless = ["--variant", "audio", "--ranks", "2", "--epochs", "100000", "--device", "cpu", "--out", tmp_path]
    command = [
        sys.executable,
        "-c",
        "from avgaze.flows.cli.main import main; main()",
        "train",
        small.root.path,
        *endless,
    ]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN)
    ) as job:
        assert any(line.startswith("Epoch 2/") for line in job.stderr)
        children = psutil.Process(job.pid).children(recursive=True)
        try:
            hosts = {each.laddr.ip for child in children for each in child.net_connections()}
            job.kill()
            job.communicate(timeout=120)  # returns once every child has let go of the pipe
        except BaseException:
            for child in filter(psutil.Process.is_running, children):
                child.kill()
            raise
    assert hosts == {"127.0.0.1"}
    assert load_checkpoint(tmp_path / "last.ckpt").epochs >= 1


@pytest.fixture
def bucket(small, bucket_url):
    s3fs.S3FileSystem().put(small.root.path, f"{bucket_url}/corpus", recursive=True)
    return f"{bucket_url}/corpus"


def test_loading_processes_read_a_url_and_give_the_same_batches(small, bucket):
    remote, sampler = open_corpus(bucket), SamplerConfig(8, lanes=2, seed=0, mirror=True)
    architecture = Architecture.of(changed(BY_EAR, variant="audio-visual", frames=1), small.manifest.recipe.shape)
    here = Batches(small, "train", read_index(small, "train"), architecture, sampler)
    there = Batches(remote, "train", read_index(remote, "train"), architecture, sampler, loaders=2)
    for epoch, first_step in ((0, 0), (1, 3)):
        torch.testing.assert_close(list(there.epoch(epoch, 0, first_step)), list(here.epoch(epoch))[first_step:])


def test_the_command_trains_on_a_url_without_a_prefect_server(bucket, avgaze, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "prefect.server.api.server", None)
    (tmp_path / "quick.toml").write_text('variant = "audio"\nepochs = 1\ndevice = "cpu"\n')
    status, out, err = avgaze("train", bucket, "--config", "quick.toml")
    [run] = tmp_path.glob("corpus-runs/v1-audio-*")
    assert (status, "Epoch 1/1" in err, f"avgaze evaluate corpus-runs/{run.name}" in out) == (0, True, True)
    assert load_checkpoint(run).origin.corpus == bucket
    assert "From sound alone" in avgaze("evaluate", run, bucket)[1]
