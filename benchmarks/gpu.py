"""Try a GPU with the paper's teachers: the check for 16 bits, a timed relabel, GFLOP, training and the parity tests.

    python -m benchmarks.gpu [VIDEOS] [--chunks 50000] [--device cuda:0]

It needs no weights, and 600 kB of temporary disk a chunk. The parity tests need AVGAZE_SHARED for most of their cases.
The GFLOP of a relabel are always counted. Those of a build, which also pays for dropped windows, are counted on VIDEOS.

The networks have seeded weights, and run on every sample. Such networks find no face, so FAN's and img2pose's answers
are then replaced by one real face's, and every chunk takes the path of a kept one. Seeded weights say nothing of
whether the published ones pass the check for 16 bits, so the relabel is timed with both widths whatever its verdict.
"""

import argparse
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from avgaze.flows.settings import Settings
from avgaze.labelers.devices import devices
from avgaze.labelers.paper.networks.running import BatchedNetwork
from avgaze.labelers.paper.verdicts import precision_verdicts
from avgaze.pipeline.chunk import PAPER_SHAPE
from avgaze.pipeline.execution.executor import WorkerSetup
from avgaze.pipeline.execution.local import local_executor
from avgaze.pipeline.relabel.run import relabel_corpus
from avgaze.pipeline.stages.label import LABELLING_ROLES
from benchmarks.relabel import generate
from benchmarks.teacher_flops import count_in_build, report
from tests.made_corpora import commit_version, three_splits
from tests.teachers.made_weights import img2pose_that_answers, save, untrained
from tests.teachers.stand_ins import TEACHERS_CHOICE, StandIn

NAMES = {role: getattr(TEACHERS_CHOICE, role) for role in LABELLING_ROLES}
TARGET_CROPS_A_SECOND = 1200
BUSY_PERCENT = 90
SHORT_ON_CPU = torch.bfloat16  # float16 is too slow there


class Metered:
    """Runs a network, counts its passes and their CPU time, and answers as for the first face that it saw."""

    def __init__(self, network: BatchedNetwork, bits: int) -> None:
        short = SHORT_ON_CPU if network.device == "cpu" else torch.float16
        network.dtype = short if bits == 16 else torch.float32
        self.network, self.cpu_seconds, self.passes, self._answer = network, 0.0, 0, None
        network.module.register_forward_pre_hook(self._count)

    def _count(self, _, inputs) -> None:
        self.passes += len(inputs[0])

    def __call__(self, samples):
        start = time.process_time()
        answers = self.network(samples)
        self.cpu_seconds += time.process_time() - start
        if self.network.role == "gaze" or not samples:
            return answers
        if self._answer is None:
            stand_in = BatchedNetwork(self.network.name, StandIn(self.network.role), "cpu", 1)
            [self._answer] = stand_in([tuple(part.copy() for part in samples[0])])
        return [self._answer] * len(samples)


def verdicts_job(_, models, heartbeat):
    """Return what the check for 16 bits found in a labelling process. The CPU runs it only here."""
    for role in LABELLING_ROLES if models.device == "cpu" else ():
        getattr(models.labelers, role).network.try_out(SHORT_ON_CPU)
        heartbeat()
    return precision_verdicts(models.labelers)


def metered_job(call, models, heartbeat):
    """Run a job in a labelling process. Returns its result, CPU seconds in and outside the networks, and passes."""
    function, job, bits = call
    labelers = [getattr(models.labelers, role) for role in LABELLING_ROLES]
    for labeler in labelers:
        if not isinstance(labeler.network, Metered):
            labeler.network = Metered(labeler.network, bits)
        labeler.network.cpu_seconds = labeler.network.passes = 0
    start = time.process_time()
    result = function(job, models, heartbeat)
    inside = sum(labeler.network.cpu_seconds for labeler in labelers)
    return result, (inside, time.process_time() - start - inside), [one.network.passes for one in labelers]


class Meter:
    """Opens the local executor, and measures what it does from its start to its end."""

    def __init__(self, bits: int) -> None:
        self._bits, self.jobs_cpu_seconds, self.jobs_passes, self.busy_percent = bits, [], [], []

    @contextmanager
    def open(self, setup):
        with local_executor(setup) as executor:
            executor.run_labelers = functools.partial(self._run, executor.run_labelers)
            self.processes, done = len(executor.label_devices), threading.Event()
            if setup.device != "cpu" and shutil.which("nvidia-smi"):
                threading.Thread(target=self._watch, args=(setup.device, done), daemon=True).start()
            start = time.perf_counter()
            try:
                yield executor
            finally:
                done.set()
            self.seconds = time.perf_counter() - start

    def _run(self, run_labelers, function, job):
        from benchmarks.gpu import metered_job  # by a name that the labelling process can import

        result, cpu_seconds, passes = run_labelers(metered_job, (function, job, self._bits))
        self.jobs_cpu_seconds.append(cpu_seconds)
        self.jobs_passes.append(passes)
        return result

    def _watch(self, device: str, done: threading.Event) -> None:
        gpu = f"GPU-{torch.cuda.get_device_properties(device).uuid}"
        command = ["nvidia-smi", "-i", gpu, "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
        while not done.wait(1):
            if (percent := subprocess.run(command, capture_output=True, text=True).stdout.strip()).isdigit():
                self.busy_percent.append(int(percent))


def save_seeded_weights(folder: Path) -> None:
    for name in NAMES.values():
        if name == "img2pose":
            module = img2pose_that_answers([0] * 6)  # a crop with no proposal on its face would run again in float32
            module.roi_heads["box_predictor"]["dof_pred"][-1].reset_parameters()
            module.backbone.body.bn1.weight /= 30  # untrained features would overflow 16 bits
        else:
            module = untrained(name)
        save(module, name, folder)


def print_verdicts(folder: Path, device: str) -> None:
    from benchmarks.gpu import verdicts_job  # by a name that the labelling process can import

    with local_executor(WorkerSetup(TEACHERS_CHOICE, folder, device, stall_seconds=600, workers=1)) as executor:
        print("The check for 16 bits, on seeded weights:", *executor.run_labelers(verdicts_job, None), sep="\n  ")


def time_relabel(folder: Path, chunks: int, device: str, bits: int, workers: int | None) -> None:
    generate(chunks, root := folder / "corpus")
    settings = Settings(**NAMES, weights=folder, device=device, workers=workers, teacher_check=False, promote=True)
    meter, start, cpu_start = Meter(bits), time.perf_counter(), time.process_time()
    chunks = relabel_corpus(root, settings, open_executor=meter.open).chunks
    seconds, driver_ms = time.perf_counter() - start, (time.process_time() - cpu_start) / chunks * 1000
    shutil.rmtree(root)

    inside_ms, outside_ms = np.sum(meter.jobs_cpu_seconds, 0) / chunks * 1000
    rate = chunks * PAPER_SHAPE.frames / meter.seconds
    print(f"{bits} bits on {device}: {chunks:,} chunks in {seconds:.0f} s, of which {meter.seconds:.0f} s labelling")
    outcome = "met" if rate >= TARGET_CROPS_A_SECOND else "missed"
    print(f"  {rate:,.1f} crops a second while labelling; the target of {TARGET_CROPS_A_SECOND:,} is {outcome}")
    print(f"  CPU a chunk in the driver: {driver_ms:.1f} ms")
    print(f"  in {meter.processes} labelling processes: {outside_ms:.1f} ms, and {inside_ms:.1f} ms in the networks")
    report("  In this relabel", dict(zip(LABELLING_ROLES, np.sum(meter.jobs_passes, 0), strict=True)), chunks)
    if not meter.busy_percent:
        print("  Whether a GPU is the limit is not known: nvidia-smi watched none.")
        return
    busy = np.mean(meter.busy_percent)
    loads = {"the driver": driver_ms, "each labelling process": (inside_ms + outside_ms) / meter.processes}
    print(f"  The GPU was busy {busy:.0f}% of the time, so it is {'not ' * int(busy < BUSY_PERCENT)}the limit.")
    for who, milliseconds in loads.items():
        print(f"  {who.capitalize()} used {milliseconds * chunks / meter.seconds / 1000:.0%} of a core.")


def train_a_little(folder: Path, device: str) -> None:
    from avgaze.trainer.settings import TrainSettings
    from avgaze.trainer.training.fitting import train

    corpus = commit_version(folder / "small", three_splits(4))
    size = {"input_px": 64, "frames": 3} if device == "cpu" else {}
    train(corpus, TrainSettings(pretrained=False, epochs=1, batch_size=4, loaders=0, **size), folder / "run", device)
    print(f"Training ran for an epoch of two steps on {device}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="*", help="videos on which to count the GFLOP of a build")
    parser.add_argument("--chunks", type=int, default=50_000, help="a multiple of 10")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--workers", type=int, help="the cores to use")
    parser.add_argument("--bits", type=int, nargs="+", choices=(16, 32), default=[16, 32])
    options = parser.parse_args()
    device = devices(options.device)[0]
    sys.stdout.reconfigure(line_buffering=True)
    if options.videos:
        count_in_build(options.videos, options.workers)
    with tempfile.TemporaryDirectory() as scratch:
        save_seeded_weights(Path(scratch))
        print_verdicts(Path(scratch), device)
        for bits in options.bits:
            time_relabel(Path(scratch), options.chunks, device, bits, options.workers)
        train_a_little(Path(scratch), device)
    tests = Path(__file__).parents[1] / "tests" / "teachers"
    command = [sys.executable, "-m", "pytest", "-q", "-m", "parity", tests]
    sys.exit(subprocess.run(command, env=os.environ | {"AVGAZE_TEST_DEVICE": device}).returncode)


if __name__ == "__main__":
    main()
