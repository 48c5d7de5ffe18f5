"""The Ray actor, which runs one job at a time and exchanges messages with the driver while it does.

It imports nothing of avgaze and is sent to the nodes by value, so that a node without avgaze can still say so.
"""

import pickle
import queue
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray

# "heartbeat"; "read", with a file's number and a block's; "done", with the pickled answer; or "broken", with the cause.
Message = tuple[str, Any]


class WorkerActor:
    """Holds loaded models. The driver calls `start`, and then `resume` until a message ends the job."""

    def __init__(self) -> None:
        self.models: Any = None
        self._thread = ThreadPoolExecutor(1)
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._started = False

    def node_id(self) -> str:
        """Return the ID of the node on which Ray has placed this actor."""
        return ray.get_runtime_context().get_node_id()

    def is_loaded(self) -> bool:
        """Say whether the models are loaded. After a restart they are not."""
        return self.models is not None

    def start(self, call: bytes) -> Message:
        """Start a pickled function, which takes this actor and returns bytes. Returns its first message."""
        self._started = True
        self._thread.submit(self._run, call)
        return self._messages.get()

    def resume(self, reply: bytes | None) -> Message:
        """Pass on the reply to the last message, if it asked for one, and wait for the next."""
        if not self._started:
            raise RuntimeError("The actor was restarted in the middle of a job.")
        if reply is not None:
            self._replies.put(reply)
        return self._messages.get()

    def heartbeat(self) -> None:
        """Tell the driver that the job is not hung. For the job's thread."""
        self._messages.put(("heartbeat", None))

    def read(self, file: int, block: int) -> bytes:
        """Fetch a block of one of the job's files from the driver. For the job's thread."""
        self._messages.put(("read", (file, block)))
        return self._replies.get()

    def _run(self, call: bytes) -> None:
        try:
            self._messages.put(("done", pickle.loads(call)(self)))
        except BaseException as error:
            self._messages.put(("broken", f"{type(error).__name__}: {error}"))
