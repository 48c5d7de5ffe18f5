"""Starts or resumes a training run, on one rank or several."""

import logging
import multiprocessing
import os
import sys
import tempfile
import threading
import warnings
from functools import partial
from logging.handlers import QueueHandler
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import Literal, TypeAlias

import filelock
import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import SIGTERMException

from avgaze.labelers.errors import UserError
from avgaze.pipeline.corpus.reader import ReadError
from avgaze.pipeline.corpus.snapshot import Snapshot
from avgaze.pipeline.execution.local import usable_cores
from avgaze.trainer.checkpoint import LAST
from avgaze.trainer.model import pick_device
from avgaze.trainer.settings import TrainSettings
from avgaze.trainer.training.callbacks import MetricsFiles, ProgressLog, SafeCheckpointIO, checkpoint_callbacks
from avgaze.trainer.training.loggers import find_loggers, start_loggers
from avgaze.trainer.training.module import Training
from avgaze.trainer.training.restarting import Restart, TakedownCheck, fit_with_restarts, starting_splits
from avgaze.trainer.training.run import LOCK, Run, at_version, open_run, run_name, runs_folder
from avgaze.trainer.training.splits import Splits, save_first_chunks

logger = logging.getLogger(__name__)

_MAX_DEFAULT_LOADERS = 8
_Messages: TypeAlias = "SimpleQueue[logging.LogRecord | Exception]"


def train(
    corpus: Snapshot, settings: TrainSettings, out: Path | None = None, device: str = "auto", runs: Path | None = None
) -> Path:
    """Train a new run or resume a stopped one, and return its folder. A finished run is left as it is.

    The folder is `out`, or else one with the default name in `runs`, or else beside the corpus.
    """
    corpus, devices = at_version(corpus, settings.version), pick_devices(device, settings)
    most = corpus.manifest.recipe.chunk_frames
    if (frames := settings.frames or most) > most:
        raise UserError(f"--frames {frames} is more than the {most} that this corpus's chunks have.")
    settings = settings.training().model_copy(update={"frames": frames, "ranks": len(devices)})
    find_loggers(settings)  # to refuse one before anything is written
    loaders = _default_loaders(devices) if settings.loaders is None else settings.loaders
    folder = out or (runs or runs_folder(corpus)) / run_name(corpus, settings)
    if folder.resolve().is_relative_to(str(corpus.root)):
        raise UserError(f"{folder} is inside the corpus, which is for avgaze's own files. Give --out another folder.")
    run = open_run(folder, corpus, settings, max(1, loaders))
    if run.finished:
        logger.info("%s has finished already.", folder)
        return folder
    splits = starting_splits(run)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK, timeout=0).acquire()
    except filelock.Timeout:
        raise UserError(f"Another process is training in {folder}.") from None
    with lock:
        logger.info(
            f"{'Resuming' if (folder / LAST).exists() else 'Training'} the {settings.variant} model in {folder}: "
            f"{len(splits.train):,} chunks of {run.record.version}, manifest {run.record.manifest}, "
            + (f"where {settings.where}, " if settings.where else "")
            + f"on {', '.join(map(str, dict.fromkeys(devices)))}."
        )
        fit = partial(_fit, 0) if settings.ranks == 1 else _fit_on_ranks
        fit_with_restarts(run, splits, lambda splits: fit(run, splits, devices, loaders))
        run.finish()
    return folder


def _default_loaders(devices: list[torch.device]) -> int:
    """Choose the number of loading processes. On the CPU the network is many times slower than loading."""
    return 0 if devices[0].type == "cpu" else min(_MAX_DEFAULT_LOADERS, usable_cores() // len(devices))


def _fit(rank: int, run: Run, splits: Splits, devices: list[torch.device], loaders: int) -> None:
    settings, resumed = run.record.settings, (run.folder / LAST).exists()
    training = Training(run, splits, loaders)
    if rank == 0:  # DDP copies its weights to the others
        if settings.pretrained and training.model.architecture.uses_video and not resumed:
            training.model.load_imagenet_weights(settings.backbone_file)
        run.begin()
        save_first_chunks(run.folder, splits.first)
    on_cpu = devices[0].type == "cpu"
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")  # advice for whoever wrote the module
        trainer = lightning.Trainer(
            accelerator=devices[0].type,
            devices=len(devices) if on_cpu else [gpu.index for gpu in devices],
            strategy=DDPStrategy() if settings.ranks > 1 else "auto",
            precision=pick_precision(settings, devices),
            max_epochs=settings.epochs,
            # Naming the environment keeps Lightning from taking ranks from SLURM or MPI.
            plugins=[SafeCheckpointIO(), LightningEnvironment()],
            callbacks=[
                ProgressLog(training),
                MetricsFiles(training),
                *checkpoint_callbacks(training),
                TakedownCheck(splits),
            ],
            logger=start_loggers(run),
            log_every_n_steps=10,
            num_sanity_val_steps=0,
            use_distributed_sampler=False,
            enable_model_summary=False,
        )
        try:
            trainer.fit(training, ckpt_path=run.folder / LAST if resumed else None)
        except (SIGTERMException, Restart, ReadError) as error:
            # SIGTERM would exit with status 0, which passes for success, or be lost in a restart.
            if isinstance(error, SIGTERMException) or trainer.received_sigterm:
                raise UserError("Training was stopped. The same command resumes it.") from None
            raise


def _fit_on_ranks(run: Run, splits: Splits, devices: list[torch.device], loaders: int) -> None:
    """Spawn the ranks and log what they log. Lightning would start each by repeating the whole command line."""
    messages: _Messages = multiprocessing.get_context("spawn").SimpleQueue()
    errors: list[Exception] = []

    def receive() -> None:
        while not messages.empty():
            if isinstance(message := messages.get(), Exception):
                errors.append(message)
            elif (target := logging.getLogger(message.name)).isEnabledFor(message.levelno):
                target.handle(message)

    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="avgaze-ranks-") as rendezvous:
        arguments = (Path(rendezvous, "store").as_uri(), messages, run, splits, devices, loaders)
        ranks = torch.multiprocessing.spawn(_rank, arguments, nprocs=run.record.settings.ranks, join=False)
        try:
            while not ranks.join(timeout=0.2):
                receive()
        except (torch.multiprocessing.ProcessExitedException, torch.multiprocessing.ProcessRaisedException) as error:
            receive()
            if errors:  # the cause: the other ranks fail only because this one left
                raise errors[0] from None
            if isinstance(error, torch.multiprocessing.ProcessRaisedException):
                raise
            raise UserError(f"Training was stopped: {error}. The same command resumes it.") from None
        finally:
            for process in ranks.processes:  # still running if the caller was interrupted
                process.kill()
                process.join()
    receive()


class _ParentHandler(QueueHandler):
    """Sends a rank's log records to the process that started it."""

    def __init__(self, messages: _Messages) -> None:
        super().__init__(messages)  # type: ignore[arg-type]
        self._messages = messages

    def enqueue(self, record: logging.LogRecord) -> None:
        self._messages.put(record)


def _rank(
    rank: int, store: str, messages: _Messages, run: Run, splits: Splits, devices: list[torch.device], loaders: int
) -> None:
    package_logger = logging.getLogger("avgaze")
    package_logger.setLevel(logging.DEBUG)
    package_logger.handlers, package_logger.propagate = [_ParentHandler(messages)], False
    threading.Thread(target=_die_with_parent, daemon=True).start()
    ranks = run.record.settings.ranks
    os.environ["LOCAL_RANK"] = str(rank)  # tells Lightning that the processes exist
    rank_zero_only.rank = rank  # type: ignore[attr-defined]  # or each rank would start the loggers' runs
    # All ranks are on this machine, so nothing need listen on its network.
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(variable, "lo0" if sys.platform == "darwin" else "lo")
    torch.set_num_threads(max(1, torch.get_num_threads() // ranks))
    backend = "nccl" if devices[0].type == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, store, world_size=ranks, rank=rank)
    try:
        _fit(rank, run, splits, devices, loaders)
    except (Restart, UserError, OSError) as error:
        messages.put(error)
        sys.exit(1)


def _die_with_parent() -> None:
    """End this rank when its parent ends. torch would send SIGINT, which a background job ignores."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def pick_devices(name: str, settings: TrainSettings) -> list[torch.device]:
    """Return each rank's device, from `device`, `devices` and `ranks`. Raises UserError if they cannot be had."""
    first, wanted = pick_device(name), settings.devices or str(settings.ranks)
    start, on_gpu = first.index or 0, first.type == "cuda"
    if "," in wanted:
        numbers = [int(number) for number in wanted.split(",") if number]
        if not on_gpu:
            raise UserError(f"--devices {wanted} names GPUs, and this run is on the CPU. Give a count of processes.")
        if first.index is not None or len(set(numbers)) < len(numbers):
            raise UserError("Name each GPU once, in --devices alone.")
    elif wanted in ("auto", "-1"):
        numbers = list(range(start, torch.cuda.device_count() if on_gpu else 1))
    else:
        numbers = list(range(start, start + int(wanted)))
    if settings.ranks not in (1, len(numbers)):
        raise UserError(f"--devices {wanted} gives {len(numbers)} ranks, not {settings.ranks}. Leave --ranks out.")
    if settings.precision == "16-mixed" and not on_gpu:
        raise UserError("--precision 16-mixed needs a GPU. On the CPU, mixed precision is bf16-mixed.")
    return [pick_device(f"cuda:{number}") if on_gpu else first for number in numbers]


def pick_precision(
    settings: TrainSettings, devices: list[torch.device]
) -> Literal["32-true", "bf16-mixed", "16-mixed"]:
    """Return Lightning's precision. On GPUs, "auto" is bfloat16 if they all have it."""
    if settings.precision != "auto":
        return settings.precision
    if devices[0].type == "cpu":
        return "32-true"
    # torch's own check asks only GPU 0, which may be of another kind.
    return "bf16-mixed" if all(torch.cuda.get_device_capability(gpu.index)[0] >= 8 for gpu in devices) else "16-mixed"
