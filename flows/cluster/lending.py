"""Lending a job's files to a worker on another machine, which pulls the blocks that it reads.

The worker sees the very same bytes as a local one, so it gives the same rows, whatever the file's format.
"""

import contextlib
import errno
import functools
import io
import os
import pickle
import secrets
import socket
import socketserver
import struct
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

from avgaze.pipeline.execution.local import Heartbeat
from avgaze.pipeline.sources.clips import ClipError

LINK_LOST = "link_lost"  # the network's fault, so never recorded as a clip's outcome
BLOCK_BYTES = 1 << 20

_CACHED_BLOCKS = 64  # a piece is read twice: for its sound, then for its pictures
_WAIT_SECONDS = 20
_REQUEST = struct.Struct("!32sQ")  # a loan's token, and the number of a block
_ANSWER = struct.Struct("!i")  # the number of bytes that follow, or minus an errno


@dataclass(frozen=True)
class Loan:
    address: tuple[str, int]
    token: bytes
    name: str
    size_bytes: int


class Lender(socketserver.ThreadingTCPServer):
    """The driver's side. It gives out a file only against the token of a job that is still running."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, host: str) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), _SendBlock)
        self.address = host, self.server_address[1]
        self.lent: dict[bytes, Path] = {}

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.1,), name="lender", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    @contextlib.contextmanager
    def pack(self, function: Callable[..., Any], job: object) -> Iterator[tuple[bytes, list[str]]]:
        """The job for `run_packed`, with every file that it names on loan, and those files' names."""
        loans: dict[Path, Loan] = {}

        def swap(part: object) -> Loan | str | None:
            if not isinstance(part, Path):
                return None
            if part.is_dir():  # of weights, which every node has for itself
                return str(part.absolute())
            if part not in loans:
                loans[part] = self._lend(part)
            return loans[part]

        class Packer(pickle.Pickler):
            persistent_id = staticmethod(swap)

        try:
            Packer(packed := io.BytesIO()).dump((function, job))
            yield packed.getvalue(), [loan.name for loan in loans.values()]
        finally:
            for loan in loans.values():
                del self.lent[loan.token]

    def _lend(self, path: Path) -> Loan:
        try:
            loan = Loan(self.address, secrets.token_bytes(32), path.name, path.stat().st_size)
        except OSError as error:
            raise ClipError("unreadable", error.strerror or "cannot be read") from None
        self.lent[loan.token] = path
        return loan


class _SendBlock(socketserver.StreamRequestHandler):
    server: Lender
    timeout = _WAIT_SECONDS

    def handle(self) -> None:
        with contextlib.suppress(OSError, struct.error, KeyError):
            token, number = _REQUEST.unpack(self.rfile.read(_REQUEST.size))
            try:
                with self.server.lent[token].open("rb") as file:
                    block = os.pread(file.fileno(), BLOCK_BYTES, number * BLOCK_BYTES)
            except OSError as error:
                self.wfile.write(_ANSWER.pack(-(error.errno or errno.EIO)))
            else:
                self.wfile.write(_ANSWER.pack(len(block)) + block)


def run_packed(packed: bytes, labelers: object, heartbeat: Heartbeat) -> bytes:
    """The worker's side. The result stays pickled on its way, so that no process between has to import its types."""
    errors: list[ClipError] = []

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, part: Loan | str) -> object:
            return Path(part) if isinstance(part, str) else BorrowedFile(part, heartbeat, errors)

    function, job = Unpacker(io.BytesIO(packed)).load()
    try:
        return pickle.dumps(function(job, labelers, heartbeat))
    finally:
        if errors:  # a decoder may have taken the failed read for damage, or for the end of the file
            raise errors[0]


class BorrowedFile:
    """Stands in a job for the path of a file on the driver."""

    def __init__(self, loan: Loan, heartbeat: Heartbeat, errors: list[ClipError]) -> None:
        self.name, self.size_bytes = loan.name, loan.size_bytes
        self._loan, self._heartbeat, self._errors = loan, heartbeat, errors
        self.block = functools.lru_cache(_CACHED_BLOCKS)(self._fetch)

    def open(self, mode: str = "rb") -> BinaryIO:
        return io.BufferedReader(_Reader(self))

    def _fetch(self, number: int) -> bytes:
        if self._errors:
            raise self._errors[0]
        self._heartbeat()
        try:
            with socket.create_connection(self._loan.address, _WAIT_SECONDS) as link, link.makefile("rb") as answer:
                link.sendall(_REQUEST.pack(self._loan.token, number))
                (length,) = _ANSWER.unpack(answer.read(_ANSWER.size))
                if length < 0:
                    fault = ClipError("unreadable", os.strerror(-length))
                elif len(block := answer.read(length)) == length:
                    return block
                else:
                    raise ConnectionResetError
        except (OSError, struct.error) as error:
            fault = ClipError(LINK_LOST, f"reading from the driver failed ({type(error).__name__})")
        self._errors.append(fault)
        raise fault


class _Reader(io.RawIOBase):
    def __init__(self, file: BorrowedFile) -> None:
        self.name = file.name  # ffmpeg weighs the extension when it guesses the format
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size_bytes)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._file.size_bytes:
            return 0
        number, start = divmod(self._position, BLOCK_BYTES)
        part = self._file.block(number)[start : start + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)
