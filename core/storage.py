"""The one file-system layer: a local path or an `s3://` address, through `pyarrow.fs`."""

import errno
import functools
import os
import posixpath
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeVar

import pyarrow as pa
from pyarrow import fs

from .errors import AvshardsError
from .local_paths import is_utf8, printable, without_detours

S3 = "s3://"
PARTIAL_SUFFIX = ".partial"
# The waits between attempts on storage that fails: half a minute in all.
RETRY_DELAYS_S = (0.25, 1.0, 2.0, 4.0, 8.0, 16.0)
# Of a large file, what is on its way to S3 at a time: a few of pyarrow's 10 MiB parts, which travel side by side.
_UPLOAD_BYTES = 40 * 2**20
_LASTING = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)
# pyarrow gives S3's answer only in its message, by the AWS SDK's name for it or by its number.
_FORBIDDEN = re.compile(r"AWS Error (ACCESS_DENIED|\w+ \(HTTP status 403\))")

T = TypeVar("T")


@dataclass(frozen=True)
class Location:
    """A file or folder. It holds only its address, so it can be stored, logged and sent to another process."""

    uri: str

    def __post_init__(self) -> None:
        if not is_utf8(self.uri):
            raise AvshardsError(f"The path {printable(self.uri)} is not UTF-8; rename it, or reach it through a link.")

    @classmethod
    def of(cls, place: "Place") -> "Location":
        if isinstance(place, Location):
            return place
        text = os.fspath(place)
        if text.startswith(S3):
            if not set(":@?").isdisjoint(text.removeprefix(S3).partition("/")[0]) or "?" in text:
                raise AvshardsError(  # without the address, which may hold a secret
                    "An S3 address is s3://BUCKET/PREFIX and no more; give keys, region and endpoint as AWS_ variables."
                )
            return cls(text.rstrip("/"))
        if "://" in text:
            raise AvshardsError(f"{text.partition('://')[0]}:// is not supported; give a local path or s3://.")
        return cls(without_detours(str(Path(text).expanduser().absolute())))

    @classmethod
    def all_of(cls, places: "Place | Sequence[Place]") -> list["Location"]:
        """One place or several, in order and without repeats."""
        several = [places] if isinstance(places, str | os.PathLike | Location) else places
        return list(dict.fromkeys(map(cls.of, several)))

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, relative: str) -> "Location":
        if relative.startswith(S3):
            return Location(relative)
        joined = posixpath.join(self.path, relative)
        if posixpath.isabs(joined):
            return Location(without_detours(joined))
        bucket, _, key = joined.partition("/")
        key = posixpath.normpath(key)
        if key.partition("/")[0] == "..":
            raise AvshardsError(f"{relative!r} leads out of the bucket of {self}; give its whole s3:// address.")
        return Location(S3 + posixpath.normpath(f"{bucket}/{key}"))

    @property
    def is_s3(self) -> bool:
        return self.uri.startswith(S3)

    @property
    def path(self) -> str:
        """The path within `filesystem`."""
        return self.uri.removeprefix(S3)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        """The folder that holds this name, be it a link's. A bucket is its own."""
        folder = posixpath.dirname(self.path) or self.path
        return Location(S3 + folder if self.is_s3 else folder)

    @property
    def filesystem(self) -> fs.FileSystem:
        if not self.is_s3:
            return fs.LocalFileSystem()
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        return _s3(os.getpid(), self.path.partition("/")[0], endpoint)

    def info(self) -> fs.FileInfo:
        with telling_refusals():
            return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    def list(self, *, recursive: bool = False) -> list[fs.FileInfo]:
        """The entries of this folder; none where it does not exist."""
        selector = fs.FileSelector(self.path, recursive=recursive, allow_not_found=True)
        with telling_refusals():
            return self.filesystem.get_file_info(selector)

    def open(self) -> pa.NativeFile:
        """A seekable file for reading; its `read_at` is safe across threads."""
        with telling_refusals():
            return self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        with telling_refusals(), self.open() as file:
            return file.read()

    @contextmanager
    def create(self, *, large: bool = False) -> Iterator[pa.NativeFile]:
        """A stream for writing. The file appears whole when the block ends, or not at all.

        One for S3 waits in memory until then or, if it is `large`, in a temporary file.
        """
        if self.is_s3 and large:
            with tempfile.TemporaryFile() as waiting:
                yield pa.PythonFile(waiting, "w")
                waiting.seek(0)
                _uninterrupted(functools.partial(self._upload_file, waiting))
            return
        if self.is_s3:
            whole = pa.BufferOutputStream()
            yield whole
            _uninterrupted(functools.partial(self._upload, whole.getvalue()))
            return
        target = Path(self.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
        try:
            with pa.OSFile(str(partial), "wb") as stream:
                yield stream
            # Before pyarrow 25 the stream does not give its descriptor. A sync through any other covers the whole file.
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def write_bytes(self, content: bytes) -> None:
        with self.create() as stream:
            stream.write(content)

    def delete(self) -> None:
        with suppress(FileNotFoundError), telling_refusals():
            self.filesystem.delete_file(self.path)

    def _upload(self, content: pa.Buffer) -> None:
        with telling_refusals(), self.filesystem.open_output_stream(self.path, compression=None) as stream:
            stream.write(content)

    def _upload_file(self, file: BinaryIO) -> None:
        with telling_refusals(), self.filesystem.open_output_stream(self.path, compression=None) as stream:
            while content := file.read(_UPLOAD_BYTES):
                stream.write(content)
                stream.flush()  # waits for the parts, which pyarrow would otherwise queue in memory without bound


def _uninterrupted(upload: Callable[[], None]) -> None:
    """Closing a stream publishes it. Ctrl-C interrupts the main thread alone, so it cannot cut this upload short."""
    with ThreadPoolExecutor(1) as uploader:
        uploader.submit(upload).result()


Place = str | os.PathLike[str] | Location


@contextmanager
def telling_refusals() -> Iterator[None]:
    """Raise S3's 403 as the PermissionError that a disk gives. For reads of an open file; `Location` does its own."""
    try:
        yield
    except OSError as error:
        if error.errno is None and _FORBIDDEN.search(str(error)):
            raise PermissionError(errno.EACCES, str(error)) from error
        raise


def with_retries(operation: Callable[[], T]) -> T:
    """Repeat `operation` while storage fails in a way that may pass. Full or forbidding storage raises at once."""
    operation = telling_refusals()(operation)
    for delay in RETRY_DELAYS_S:
        try:
            return operation()
        except OSError as error:
            if error.errno in _LASTING:
                raise
        time.sleep(delay)
    return operation()


@functools.cache
def _s3(process_id: int, bucket: str, endpoint: str | None) -> fs.FileSystem:
    """One client per process, since its connections do not survive a fork, and per bucket, which has its own region."""
    region = os.environ.get("AWS_REGION") if endpoint else fs.resolve_s3_region(bucket)
    return fs.S3FileSystem(endpoint_override=endpoint, region=region, allow_delayed_open=True, request_timeout=60)
