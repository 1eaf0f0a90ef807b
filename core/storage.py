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
from .spool import TemporaryFolderError

S3 = "s3://"
PARTIAL_SUFFIX = ".partial"
# The waits between attempts on storage that fails: half a minute in all.
RETRY_DELAYS_S = (0.25, 1.0, 2.0, 4.0, 8.0, 16.0)
# Of a large file, what is on its way to S3 at a time: a few of pyarrow's 10 MiB parts, which travel side by side.
_UPLOAD_BYTES = 40 * 2**20
# The errors that waiting does not mend: storage that is full, read-only or forbidden.
_LASTING = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)
# pyarrow gives S3's answer only in its message, by the AWS SDK's name for it or by its number.
_FORBIDDEN = re.compile(r"AWS Error (ACCESS_DENIED|\w+ \(HTTP status 403\))")

# Long enough for one 10 MiB part on a slow line; after it, the request is tried again.
_REQUEST_TIMEOUT_S = 60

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
        """The location of what a user gave: an `s3://` address, or a local path, which is made absolute."""
        if isinstance(place, Location):
            return place
        text = os.fspath(place)
        if text.startswith(S3):
            _refuse_extras(text)
            return cls(text.rstrip("/"))
        if "://" in text:
            raise AvshardsError(f"{text.partition('://')[0]}:// is not supported; give a local path or s3://.")
        absolute = Path(text).expanduser().absolute()
        return cls(without_detours(str(absolute)))

    @classmethod
    def all_of(cls, places: "Place | Sequence[Place]") -> list["Location"]:
        """One place or several, in order and without repeats."""
        several = [places] if isinstance(places, str | os.PathLike | Location) else places
        return list(dict.fromkeys(map(cls.of, several)))

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, relative: str) -> "Location":
        """What `relative` names from within this folder. It may also be an absolute path or a whole address."""
        if relative.startswith(S3):
            return Location(relative)
        joined = posixpath.join(self.path, relative)
        if posixpath.isabs(joined):
            return Location(without_detours(joined))
        bucket, _, key = joined.partition("/")
        key = posixpath.normpath(key)
        if key == ".." or key.startswith("../"):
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
        bucket, _, _ = self.path.partition("/")
        return _s3_client(os.getpid(), bucket, endpoint)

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
        if not self.is_s3:
            with _create_on_disk(Path(self.path)) as stream:
                yield stream
        elif large:
            with tempfile.TemporaryFile() as waiting:
                try:
                    yield pa.PythonFile(waiting, "w")
                    waiting.seek(0)
                except OSError as error:
                    if error.errno == errno.ENOSPC:  # S3 is never full
                        raise TemporaryFolderError.of(error) from error
                    raise
                _uninterrupted(functools.partial(self._upload_file, waiting))
        else:
            whole = pa.BufferOutputStream()
            yield whole
            _uninterrupted(functools.partial(self._upload, whole.getvalue()))

    def write_bytes(self, content: bytes) -> None:
        with self.create() as stream:
            stream.write(content)

    def delete(self) -> None:
        """Remove this file, if it is there."""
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


def _refuse_extras(address: str) -> None:
    """Refuse an S3 address with keys, a port or options. The message leaves it out, as it may hold a secret."""
    bucket, _, _ = address.removeprefix(S3).partition("/")
    if ":" in bucket or "@" in bucket or "?" in address:
        raise AvshardsError(
            "An S3 address is s3://BUCKET/PREFIX and no more; give keys, region and endpoint as AWS_ variables."
        )


@contextmanager
def _create_on_disk(target: Path) -> Iterator[pa.NativeFile]:
    """Write under a hidden name, sync, and rename."""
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


def _uninterrupted(upload: Callable[[], None]) -> None:
    """Upload on a thread that Ctrl-C does not reach, since closing a stream that was cut short would publish it."""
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
def _s3_client(process_id: int, bucket: str, endpoint: str | None) -> fs.FileSystem:
    """One client per process, since its connections do not survive a fork, and per bucket, which has its own region."""
    region = os.environ.get("AWS_REGION") if endpoint else fs.resolve_s3_region(bucket)
    return fs.S3FileSystem(
        endpoint_override=endpoint, region=region, allow_delayed_open=True, request_timeout=_REQUEST_TIMEOUT_S
    )
