"""Try a GPU: time a relabel with the paper's teachers, then run the parity tests and a little training.

    python -m benchmarks.gpu [--chunks 50000] [--device cuda:0]

It needs no weights, and 600 kB of temporary disk a chunk. The parity tests need AVGAZE_SHARED for most of their cases.

The networks have seeded weights, and run on every sample. Such networks find no face, so FAN's and img2pose's answers
are then replaced by one real face's, and every chunk takes the path of a kept one. Seeded weights say nothing of
whether the published ones pass the check for 16 bits, so the relabel is timed with both widths.
"""

import argparse
import functools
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
from avgaze.pipeline.chunk import PAPER_SHAPE
from avgaze.pipeline.execution.local import local_executor
from avgaze.pipeline.relabel.run import relabel_corpus
from avgaze.pipeline.stages.label import LABELLING_ROLES
from benchmarks.relabel import generate
from tests.made_corpora import commit_version, three_splits
from tests.teachers.made_weights import save, untrained
from tests.teachers.stand_ins import TEACHERS_CHOICE, StandIn

NAMES = {role: getattr(TEACHERS_CHOICE, role) for role in LABELLING_ROLES}
TARGET_CROPS_A_SECOND = 1200
BUSY_PERCENT = 90


class Metered:
    """Runs a network, counts the CPU time that this takes, and answers as for the first face that it saw."""

    def __init__(self, network: BatchedNetwork, bits: int) -> None:
        short = torch.bfloat16 if network.device == "cpu" else torch.float16
        network.dtype = short if bits == 16 else torch.float32
        self.network, self.cpu_seconds, self._answer = network, 0.0, None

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


def metered_job(call, models, heartbeat):
    """Run a job in a labelling process. Returns its result, and the CPU seconds inside and outside the networks."""
    function, job, bits = call
    labelers = [getattr(models.labelers, role) for role in LABELLING_ROLES]
    for labeler in labelers:
        if not isinstance(labeler.network, Metered):
            labeler.network = Metered(labeler.network, bits)
        labeler.network.cpu_seconds = 0
    start = time.process_time()
    result = function(job, models, heartbeat)
    inside = sum(labeler.network.cpu_seconds for labeler in labelers)
    return result, (inside, time.process_time() - start - inside)


class Meter:
    """Opens the local executor, and measures what it does from its start to its end."""

    def __init__(self, bits: int) -> None:
        self._bits, self.jobs_cpu_seconds, self.busy_percent = bits, [], []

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

        result, cpu_seconds = run_labelers(metered_job, (function, job, self._bits))
        self.jobs_cpu_seconds.append(cpu_seconds)
        return result

    def _watch(self, device: str, done: threading.Event) -> None:
        gpu = f"GPU-{torch.cuda.get_device_properties(device).uuid}"
        command = ["nvidia-smi", "-i", gpu, "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
        while not done.wait(1):
            if (percent := subprocess.run(command, capture_output=True, text=True).stdout.strip()).isdigit():
                self.busy_percent.append(int(percent))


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
    print(f"  {rate:,.1f} crops a second while labelling; the target is {TARGET_CROPS_A_SECOND:,}")
    print(f"  CPU a chunk in the driver: {driver_ms:.1f} ms")
    print(f"  in {meter.processes} labelling processes: {outside_ms:.1f} ms, and {inside_ms:.1f} ms in the networks")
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
    parser.add_argument("--chunks", type=int, default=50_000, help="a multiple of 10")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--workers", type=int, help="the cores to use")
    parser.add_argument("--bits", type=int, nargs="+", choices=(16, 32), default=[16, 32])
    options = parser.parse_args()
    device = devices(options.device)[0]
    with tempfile.TemporaryDirectory() as scratch:
        for name in NAMES.values():
            module = untrained(name)
            if name == "img2pose":
                module.backbone.body.bn1.weight /= 30  # untrained features would overflow 16 bits
            save(module, name, Path(scratch))
        for bits in options.bits:
            time_relabel(Path(scratch), options.chunks, device, bits, options.workers)
        train_a_little(Path(scratch), device)
    tests = Path(__file__).parents[1] / "tests" / "teachers"
    sys.stdout.flush()
    sys.exit(subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "parity", tests]).returncode)


if __name__ == "__main__":
    main()
