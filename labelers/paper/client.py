"""A worker's line to the server that holds the networks."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection
from typing import Any

import numpy as np

from avgaze.labelers.errors import UserError
from avgaze.labelers.paper import Sample

_PATIENCE_SECONDS = 600
_Exchange = Future[tuple[list[np.ndarray] | UserError, Connection | None]]


@dataclass(frozen=True)
class Address:
    socket: Any
    device: str
    batch_sizes: tuple[tuple[str, int], ...]  # by network
    key: bytes = field(repr=False)


class ServedNetwork:
    """One of a server's networks. It sends a batch at a time, so that workers take turns."""

    def __init__(self, address: Address, name: str, while_waiting: Callable[[], None]) -> None:
        self._address, self._name, self._while_waiting = address, name, while_waiting
        self._batch_size = dict(address.batch_sizes)[name]
        self._connection: Connection | None = None
        self._turn = threading.Lock()

    def __call__(self, samples: Sequence[Sample]) -> list[np.ndarray]:
        answers = []
        for start in range(0, len(samples), self._batch_size):
            with self._turn:
                answer = self._ask(list(samples[start : start + self._batch_size]))
            if isinstance(answer, UserError):
                raise answer
            answers += answer
        return answers

    def _ask(self, samples: list[Sample]) -> list[np.ndarray] | UserError:
        # On a thread of its own, since connecting and sending can also block for ever if the server is stuck.
        exchange: _Exchange = Future()
        # Put back only after a whole exchange. After an interrupted one, the next answer would be for other pictures.
        connection, self._connection = self._connection, None
        threading.Thread(target=self._exchange, args=(connection, samples, exchange), daemon=True).start()
        for _ in range(_PATIENCE_SECONDS):
            self._while_waiting()
            with contextlib.suppress(TimeoutError):
                answer, self._connection = exchange.result(timeout=1)
                return answer
        return self._lost(f"has not answered for {_PATIENCE_SECONDS} seconds")

    def _exchange(self, connection: Connection | None, samples: list[Sample], exchange: _Exchange) -> None:
        try:
            connection = connection or Client(self._address.socket, authkey=self._address.key)
            connection.send((self._name, samples))
            exchange.set_result((connection.recv(), connection))
        except (EOFError, OSError, AuthenticationError):
            exchange.set_result((self._lost("has ended, perhaps for lack of memory"), None))
        except Exception as error:
            exchange.set_exception(error)

    def _lost(self, error: str) -> UserError:
        return UserError(
            f"The process that runs the teachers on {self._address.device} {error}. "
            "What was committed is safe: run this again to go on."
        )
