"""The process that holds the teachers' networks for one device.

It reads its orders from standard input, answers once on standard output, and ends when its input closes, which
happens however the parent dies.
"""

import contextlib
import os
import pickle
import queue
import secrets
import sys
import threading
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import Future
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, Listener, answer_challenge, deliver_challenge
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

from avgaze.labelers.errors import UserError
from avgaze.labelers.opencv import opencv_explained
from avgaze.labelers.paper import Network, Sample
from avgaze.labelers.paper.client import Address


class Request(NamedTuple):
    name: str
    samples: list[Sample]
    answer: Future[list[np.ndarray] | UserError]


def main() -> NoReturn:
    to_parent = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints stays out of the answer
    orders = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    waiting: queue.SimpleQueue[Request] = queue.SimpleQueue()
    try:
        with opencv_explained():
            networks, address, other_devices = _start(waiting, *orders)
    except Exception as error:
        failure = error if isinstance(error, UserError) else UserError(f"The teachers could not be loaded: {error}")
        pickle.dump(failure, to_parent)
        to_parent.close()
        os._exit(1)
    pickle.dump((address, other_devices), to_parent)
    to_parent.close()
    while True:
        answer_waiting(waiting, networks)


def answer_waiting(waiting: queue.SimpleQueue[Request], networks: Mapping[str, Network]) -> None:
    """Wait for a request, and answer it together with all the others that have come by then."""
    by_network = defaultdict(list)
    for request in [waiting.get(), *(waiting.get() for _ in range(waiting.qsize()))]:
        by_network[request.name].append(request)
    for name, requests in by_network.items():
        try:
            answers = iter(networks[name]([sample for request in requests for sample in request.samples]))
        except Exception as error:
            failure = error if isinstance(error, UserError) else UserError(f"The teacher {name} failed: {error}")
            for request in requests:
                request.answer.set_result(failure)
        else:
            for request in requests:
                request.answer.set_result([next(answers) for _ in request.samples])


def _start(
    waiting: queue.SimpleQueue[Request], names: list[str], weights_dir: Path | None, wanted_device: str
) -> tuple[Mapping[str, Network], Address, list[str]]:
    from avgaze.labelers.paper.networks.running import devices, load_network

    device, *other_devices = devices(wanted_device)
    networks = {name: load_network(name, weights_dir, device) for name in names}
    # On Linux the socket is no file: nothing is left after a kill, and a long TMPDIR does not matter.
    listener = Listener(f"\0avgaze-{secrets.token_hex(16)}" if sys.platform == "linux" else None, backlog=1024)
    key = secrets.token_bytes(32)
    threading.Thread(target=_accept, args=(listener, key, waiting), daemon=True).start()
    batch_sizes = tuple((name, network.batch_size) for name, network in networks.items())
    return networks, Address(listener.address, device, batch_sizes, key), other_devices


def _accept(listener: Listener, key: bytes, waiting: queue.SimpleQueue[Request]) -> None:
    try:
        while True:
            threading.Thread(target=_attend, args=(listener.accept(), key, waiting), daemon=True).start()
    finally:
        os._exit(1)  # or else new workers would wait for ever


def _attend(connection: Connection, key: bytes, waiting: queue.SimpleQueue[Request]) -> None:
    """One worker, one request at a time: that bounds the work in flight."""
    with connection, contextlib.suppress(EOFError, OSError, AuthenticationError):
        # Not left to the listener, where one silent caller would hold up all the others.
        deliver_challenge(connection, key)
        answer_challenge(connection, key)
        while True:
            name, samples = connection.recv()
            waiting.put(request := Request(name, samples, Future()))
            connection.send(request.answer.result())


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    main()
