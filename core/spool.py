"""Holding a video's encoded frames and sound until it is done, in memory that does not grow with its length.

A `Spool` keeps what it is given in memory until its budget is spent, and appends the rest to a temporary file. Either
way the caller gets a `Piece`, which has a length and which `bytes()` reads. `Joined` then presents many pieces as one
run of bytes, so a sample of gigabytes is laid out, summed and written without ever being in memory whole.
"""

import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

# About a minute and a half of one face. With the decoded frames and a joined copy, it fits a worker's memory.
IN_MEMORY_BYTES = 64 * 2**20
# What is read at a time: large enough that the calls cost little, and a multiple of the index's checked chunks.
_SPAN_BYTES = 4 * 2**20


class TemporaryFolderError(OSError):
    """The temporary folder takes no more. That is no fault of the video, nor of the storage that it comes from."""

    @classmethod
    def of(cls, error: OSError) -> "TemporaryFolderError":
        return cls(f"a long video does not fit the temporary folder ({error.strerror}); set TMPDIR to one with room")


@contextmanager
def writing_temporary_file() -> Iterator[None]:
    """Raise an OSError within the block as a `TemporaryFolderError`, which tells the user what to do."""
    try:
        yield
    except OSError as error:
        raise TemporaryFolderError.of(error) from error


@dataclass(frozen=True, slots=True)
class SpooledBytes:
    """The place of some bytes in a spool's file; `bytes()` reads them."""

    spool: "Spool"
    offset: int
    size: int

    def __len__(self) -> int:
        return self.size

    def __bytes__(self) -> bytes:
        return self.spool.read(self.offset, self.size)


Piece = bytes | SpooledBytes


class Spool:
    """One video's store of bytes: `budget_bytes` of them in memory, and the rest in a temporary file.

    The file has no name, so it goes with the last of its pieces, or with the process, however that ends.
    """

    def __init__(self, budget_bytes: int = IN_MEMORY_BYTES) -> None:
        self.budget_bytes = budget_bytes
        self._unspent_bytes = budget_bytes
        self._file: BinaryIO | None = None  # opened when first needed, which for a short video is never
        self._file_bytes = 0

    def keep(self, content: bytes) -> Piece:
        """`content` itself while the budget lasts, and then its place in the file."""
        if self.reserve(len(content)):
            return content
        return self.write(content)

    def reserve(self, size: int) -> bool:
        """Spend `size` bytes of the budget, if it has that many left. Returns whether it had."""
        if size > self._unspent_bytes:
            return False
        self._unspent_bytes -= size
        return True

    def write(self, content: bytes) -> SpooledBytes:
        """Append `content` to the file, whatever is left of the budget. Raises `TemporaryFolderError` if it cannot."""
        with writing_temporary_file():
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            written = 0
            while written < len(content):  # a disk that is filling up takes a part, and then gives its error
                written += self._file.write(content[written:])
        piece = SpooledBytes(self, self._file_bytes, len(content))
        self._file_bytes += len(content)
        return piece

    def read(self, offset: int, size: int) -> bytes:
        """Bytes that `write` has put into the file."""
        assert self._file is not None
        return os.pread(self._file.fileno(), size, offset)


class Joined:
    """Pieces end to end, without a copy of them. Slicing reads a range, and iterating reads all in spans."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._pieces = pieces
        sizes = np.fromiter(map(len, pieces), np.int64, len(pieces))
        # Piece `n` lies from `_bounds[n]` up to `_bounds[n + 1]`.
        self._bounds = np.concatenate([[0], np.cumsum(sizes)])

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(len(self))
        first_piece = int(np.searchsorted(self._bounds, start, "right")) - 1
        after_last_piece = int(np.searchsorted(self._bounds, stop))
        content = b"".join(map(bytes, self._pieces[first_piece:after_last_piece]))
        content_start = int(self._bounds[first_piece])
        return content[start - content_start : stop - content_start]

    def __iter__(self) -> Iterator[bytes]:
        for start in range(0, len(self), _SPAN_BYTES):
            yield self[start : start + _SPAN_BYTES]
