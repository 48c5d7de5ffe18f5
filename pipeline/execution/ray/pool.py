"""A pool of equal actors. Ray places and restarts them; the pool loads their models and gives each job a free one."""

import logging
import pickle
import queue
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray.exceptions import ActorUnavailableError, GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from avgaze.labelers.errors import UserError
from avgaze.pipeline.execution.executor import Stopped
from avgaze.pipeline.execution.ray import actor as actor_module
from avgaze.pipeline.execution.ray.files import PackedJob, ReadBlock
from avgaze.pipeline.execution.ray.resources import ActorRequest, usable_nodes
from avgaze.pipeline.sources.clips import ClipError

logger = logging.getLogger(__name__)
ray.cloudpickle.register_pickle_by_value(actor_module)

Actor = Any  # a handle of a WorkerActor

_POLL_SECONDS = 0.2
_START_SECONDS = 600  # an autoscaler needs minutes to replace a node, and a large model minutes to load
_PLACEMENT_SECONDS = 20
_CLOSE_SECONDS = 30
_MAX_LOSSES = 5


class ActorPool:
    """Runs calls on the actors of one request. A call is a pickled function, as `WorkerActor.start` takes.

    `check` runs once on each node and `load` once in each process. A node on which either fails gets no more actors.
    Set `competes` if another pool of this run asks for CPUs too.
    """

    def __init__(self, request: ActorRequest, check: bytes, load: bytes, competes: bool) -> None:
        self._request, self._check, self._load, self._competes = request, check, load, competes
        self._actor_class: Any = ray.remote(actor_module.WorkerActor)
        self._actors: set[Actor] = set()
        self._placed: dict[Actor, str] = {}  # the node's ID, for each actor that is running
        self._idle: queue.SimpleQueue[Actor] = queue.SimpleQueue()
        self._checking: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._checked: set[str] = set()
        self._refusals: dict[str, str] = {}  # by the node's ID
        self._failed_loads: Counter[Actor] = Counter()  # since the last that worked
        self._lost: set[str] = set()
        self._turn, self._change = threading.Lock(), threading.Condition()
        self._callers = self._empty_polls = 0
        self._closed = self._has_worked = False
        self._dead_cause = ""

    def start(self) -> None:
        """Ask Ray for the actors, and wait until one has its models. Raises UserError if none can."""
        for _ in range(self._request.count):
            self._prepare_soon(self._create(self._request.cpus))
        if self._request.count:
            self._idle.put(self._take())
            self._has_worked = True

    def close(self) -> None:
        """Make every `run` raise Stopped, and kill the actors."""
        with self._change:
            self._closed = True
            self._change.wait_for(lambda: not self._callers, _CLOSE_SECONDS)
            while self._actors:
                ray.kill(self._actors.pop())

    def run(self, call: bytes, job: PackedJob, stall_seconds: float) -> Any:
        """Run a call, and return its answer or raise its error. A crash is retried once, and a lost node more often."""
        crashes = losses = 0
        with self._calling_ray():
            while losses < _MAX_LOSSES:
                actor = self._take()
                try:
                    answer = self._exchange(actor, call, stall_seconds, job.read)
                except (RayError, TimeoutError) as error:
                    if not self._restart(actor, error):
                        losses += 1
                    elif isinstance(error, TimeoutError):
                        raise ClipError("hung", f"no progress for {stall_seconds:g} s") from None
                    elif (crashes := crashes + 1) > 1:  # the first may be the system's doing, when memory is short
                        raise ClipError("crashed", "its worker ended on Ray") from None
                    continue
                self._idle.put(actor)
                if job.error or isinstance(answer, Exception):
                    raise job.error or answer
                return answer[0]
        raise UserError(
            f"The Ray cluster lost the node of one job {_MAX_LOSSES} times. Its logs may say why. "
            "What was committed is safe: run this again to go on."
        )

    def _exchange(self, actor: Actor, call: bytes, stall_seconds: float, read: ReadBlock = lambda *_: b"") -> Any:
        """Follow a call to its end, sending the blocks that it asks for. Returns an error, or the result in a tuple."""
        kind, value = self._get(actor.start.remote(call), stall_seconds)
        while kind in ("heartbeat", "read"):
            kind, value = self._get(actor.resume.remote(read(*value) if kind == "read" else None), stall_seconds)
        return pickle.loads(value) if kind == "done" else ClipError("error", value)

    def _get(self, reference: Any, seconds: float) -> Any:
        polls = 0  # counted, not read from the clock, so that time spent suspended is no hang
        while polls * _POLL_SECONDS <= seconds:
            self._require_open()
            with suppress(GetTimeoutError):
                return ray.get(reference, timeout=_POLL_SECONDS)
            polls += 1
        raise TimeoutError

    def _take(self) -> Actor:
        """Wait for a free actor. One that died while it was idle is no job's fault, so it is passed over here."""
        while True:
            with self._turn:  # callers are served in turn, since the run waits for the oldest job
                actor = self._wait_for_idle()
            try:
                if self._get(actor.is_loaded.remote(), _START_SECONDS):
                    return actor
                raise RayError("It was restarted.")
            except (RayError, TimeoutError) as error:
                self._restart(actor, error)

    def _wait_for_idle(self) -> Actor:
        while True:
            self._require_open()
            with suppress(queue.Empty):
                return self._idle.get(timeout=_POLL_SECONDS)
            self._empty_polls = 0 if self._placed else self._empty_polls + 1
            if self._empty_polls * _POLL_SECONDS > _START_SECONDS or (self._empty_polls and self._is_hopeless()):
                causes = "".join(f"\n  {cause}" for cause in {*self._refusals.values(), self._dead_cause} if cause)
                busy = f" None had room in {_START_SECONDS} s: they have gone, or another job holds their CPUs or GPUs."
                raise UserError(f"No node of the Ray cluster can do the work.{causes or busy}")

    def _is_hopeless(self) -> bool:
        if self._dead_cause and not self._actors:
            return True
        return bool(self._refusals) and not self._has_worked and self._usable() <= self._refusals.keys()

    def _usable(self) -> set[str]:
        return {node["NodeID"] for node in usable_nodes(ray.nodes(), gpu=bool(self._request.gpus))}

    def _restart(self, actor: Actor, error: Exception) -> bool:
        """Get a failed actor ready again, in the background. Returns whether its node is alive."""
        node_id = self._placed.pop(actor)
        logger.debug("An actor on Ray node %s failed: %s %s", _name(node_id), type(error).__name__, error)
        if isinstance(error, TimeoutError):
            ray.kill(actor, no_restart=False)
        self._prepare_soon(actor)
        return self._is_alive(node_id)

    def _is_alive(self, node_id: str) -> bool:
        """Run an empty task on the node, since Ray's list of nodes is slow to show a loss."""
        on_node: Any = NodeAffinitySchedulingStrategy(node_id, soft=False)
        task = ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=on_node)(lambda: True)
        with suppress(RayError, TimeoutError):
            return self._get(task.remote(), _START_SECONDS)
        if node_id not in self._lost:
            self._lost.add(node_id)
            logger.warning("Lost the workers on Ray node %s. Their jobs will run again.", _name(node_id))
        return False

    def _create(self, cpus: int) -> Actor:
        threads = {"OMP_NUM_THREADS": str(max(self._request.cpus, 1)), "OPENBLAS_NUM_THREADS": "1"}
        quiet = {"OPENCV_FOR_THREADS_NUM": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
        # Ray would place an actor that asks for no CPU even on a node that offers none, such as the driver's.
        barred = ({node["NodeID"] for node in ray.nodes() if node["Alive"]} - self._usable()) | self._refusals.keys()
        actor = self._actor_class.options(
            num_cpus=cpus,
            num_gpus=self._request.gpus,
            max_restarts=-1,
            scheduling_strategy="SPREAD",
            label_selector={"ray.io/node-id": f"!in({','.join(barred)})"} if barred else {},
            runtime_env={"env_vars": threads | quiet},
        ).remote()
        self._actors.add(actor)
        return actor

    def _replace(self, actor: Actor, cpus: int) -> Actor:
        successor = self._create(cpus)
        self._actors.remove(actor)
        ray.kill(actor)
        return successor

    def _prepare_soon(self, actor: Actor) -> None:
        threading.Thread(target=self._prepare, args=(actor,), name="ray-actor-start", daemon=True).start()

    def _prepare(self, actor: Actor) -> None:
        """Wait until Ray has started the actor, load its models, and make it idle. A refused node's actor moves."""
        with suppress(Stopped), self._calling_ray():
            while True:
                try:
                    node_id = self._wait_until_placed(actor)
                except TimeoutError:
                    with self._change:
                        # The other pool may hold every CPU, and wait for this one. One actor then does without.
                        if self._competes and not self._placed:
                            self._competes, actor = False, self._replace(actor, cpus=0)
                    continue
                except RayError as error:  # Ray has given this actor up
                    self._dead_cause = f"Ray could not start an actor: {str(error).strip().splitlines()[-1]}"
                    self._actors.remove(actor)
                    return
                self._placed[actor] = node_id
                if node_id not in self._refusals and self._load_models(actor, node_id):
                    del self._failed_loads[actor]
                    self._idle.put(actor)
                    return
                del self._placed[actor]
                if node_id in self._refusals:
                    actor = self._replace(actor, self._request.cpus)

    def _wait_until_placed(self, actor: Actor) -> str:
        """Return the ID of the actor's node. Ray's own retries would print a line each, until it has room."""
        for _ in range(_PLACEMENT_SECONDS):
            with suppress(ActorUnavailableError):
                return self._get(actor.node_id.remote(), _PLACEMENT_SECONDS)
            time.sleep(1)
        raise TimeoutError

    def _load_models(self, actor: Actor, node_id: str) -> bool:
        """Check the node and load the models. Returns False if the node was refused or the actor is restarting."""
        try:
            if self._get(actor.is_loaded.remote(), _START_SECONDS):  # the old process, which may still be in a job
                ray.kill(actor, no_restart=False)
                return False
            with self._checking[node_id]:
                if node_id not in self._checked and not self._passes(actor, node_id, self._check):
                    return False
                self._checked.add(node_id)
            return self._passes(actor, node_id, self._load)
        except (RayError, TimeoutError) as error:
            if isinstance(error, TimeoutError):
                ray.kill(actor, no_restart=False)
            if self._is_alive(node_id):
                self._failed_loads[actor] += 1
                if self._failed_loads[actor] > 2:
                    self._refuse(node_id, "A worker ended three times as it loaded the labelers. Is memory short?")
            return False

    def _passes(self, actor: Actor, node_id: str, call: bytes) -> bool:
        if node_id not in self._refusals and isinstance(
            answer := self._exchange(actor, call, _START_SECONDS), Exception
        ):
            cause = f"It could not start avgaze. {answer.detail}" if isinstance(answer, ClipError) else str(answer)
            self._refuse(node_id, cause)
        return node_id not in self._refusals

    def _refuse(self, node_id: str, cause: str) -> None:
        if node_id not in self._refusals:
            logger.warning("Ray node %s takes no part. %s", _name(node_id), cause)
            self._refusals = self._refusals | {node_id: cause}  # a new dict, as other threads iterate over it

    @contextmanager
    def _calling_ray(self) -> Iterator[None]:
        """Hold off `close`, after which the connection may be shut down."""
        with self._change:
            self._require_open()
            self._callers += 1
        try:
            yield
        finally:
            with self._change:
                self._callers -= 1
                self._change.notify_all()

    def _require_open(self) -> None:
        if self._closed:
            raise Stopped


def _name(node_id: str) -> str:
    host = next((node["NodeManagerAddress"] for node in ray.nodes() if node["NodeID"] == node_id), "gone")
    return f"{node_id[:8]} ({host})"
