"""Count what the paper's teachers compute for each kept chunk, padding included. It needs no GPU and no weights.

    python -m benchmarks.teacher_flops VIDEOS

Each network's operations are counted once. Its passes are counted through a GPU's batching in a real build, with the
embedded labelers answering in its place. The teacher check, which runs only on a corpus's first chunks, is left out.
"""

import argparse
import functools
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from torch.utils.flop_counter import FlopCounterMode

from avgaze.flows.settings import Settings
from avgaze.labelers.paper.networks.running import build_network, on_device
from avgaze.labelers.paper.networks.trial import trial_samples
from avgaze.pipeline.execution.local import local_executor
from avgaze.pipeline.execution.monitor import Monitor
from avgaze.pipeline.stages.build import build_corpus
from avgaze.pipeline.stages.label_batches import LabelBatcher
from tests.teachers.stand_ins import TEACHERS_CHOICE, take_passes, with_stand_ins


class CountingExecutor:
    """Labels in this process, in a GPU's batches. In a build it labels each piece alone, and keeps it."""

    processes_per_device = 12
    label_devices = ["cuda:0"] * processes_per_device

    def __init__(self) -> None:
        self.models, self.pieces = SimpleNamespace(labelers=with_stand_ins(), device="cuda:0"), []
        self._lock, self._building = threading.Lock(), False

    @contextmanager
    def open(self, setup):
        with local_executor(setup) as local:
            self.workers, self.run, self.close, self._building = local.workers, local.run, local.close, True
            yield self
        self._building = False

    def run_labelers(self, function, pieces):
        with self._lock:
            if not self._building:
                return function(pieces, self.models, lambda: None)
            self.pieces += pieces
            return [function([piece], self.models, lambda: None)[0] for piece in pieces]


@functools.cache
def gflop_a_pass(role: str) -> float:
    name = getattr(TEACHERS_CHOICE, role)
    network = on_device(name, build_network(name).requires_grad_(False), "cpu")
    with FlopCounterMode(display=False) as counter:
        network(trial_samples(role)[:1])
    return counter.get_total_flops() / 1e9


def report(title: str, passes: dict[str, int], kept: int) -> None:
    gflop = {role: gflop_a_pass(role) for role in passes}
    print(f"{title}: {sum(passes[role] * gflop[role] for role in passes) / kept:.0f} GFLOP a kept chunk")
    for role, count in passes.items():
        name = getattr(TEACHERS_CHOICE, role)
        print(f"  {name:16}{count:7,} passes of {gflop[role]:4.1f} GFLOP {count * gflop[role] / kept:7.0f}")


def count_in_build(videos: list[Path], workers: int | None, speaker_check: bool = True) -> None:
    executor, settings = CountingExecutor(), Settings(workers=workers, speaker_check=speaker_check)
    with tempfile.TemporaryDirectory() as scratch:
        build_corpus(videos, Path(scratch, "corpus"), settings, open_executor=executor.open)
    alone = take_passes(executor.models.labelers)

    pieces = sorted(executor.pieces, key=lambda piece: piece.chunks[0].chunk_id)
    with ThreadPoolExecutor(len(pieces) or 1) as threads:
        kept = sum(len(one.rows) for one in threads.map(LabelBatcher(executor, Monitor()).label, pieces))
    print(f"{kept:,} chunks kept, of {sum(len(piece.chunks) for piece in pieces):,} in {len(pieces)} pieces")
    if not kept:
        return
    report("With pieces waiting for the GPU", take_passes(executor.models.labelers), kept)
    report("With the GPU waiting for each piece", alone, kept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--no-speaker-check", action="store_true")
    options = parser.parse_args()
    count_in_build(options.videos, options.workers, not options.no_speaker_check)


if __name__ == "__main__":
    main()
