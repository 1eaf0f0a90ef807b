"""Signs that a file was cut short, for the containers whose demuxers take a cut for the end.

Each format ends in a way of its own, which is checked in the file's raw bytes.
"""

import io
import re
import uuid
from typing import BinaryIO

# What is read from each end of the file. It holds the largest Ogg page.
_EDGE_BYTES = 2**16

# What a transfer or an editor leaves after a whole file: zeros up to a block's end, a newline, or DOS's end mark.
_PADDING = b"\0\r\n \x1a"
_MAX_PADDING_BYTES = 4096

# An MPEG-TS packet's size, and how far its sync byte lies from its end: plain, with a timecode first as in M2TS, and
# with error correction after.
_TS_SYNC_FROM_END_BY_PACKET_SIZE = {188: 188, 192: 188, 204: 204}
_TS_SYNC = b"\x47"

# MPEG-PS is a row of packs. Each packet of a pack starts with a code for its stream, and two bytes of length.
_PS_PACK_START = b"\0\0\1\xba"
_PS_PACKET_HEADER = re.compile(b"\0\0\1[\xbd-\xef](?P<length>..)", re.DOTALL)

# NUT ends with the length of its closing index, and a checksum.
_NUT_INDEX_LENGTH = slice(-12, -4)

# A GIF ends with an empty block and a semicolon. Some writers leave a few bytes of any kind after them.
_GIF_TRAILER = b"\0;"
_GIF_TRAILER_WITHIN_BYTES = 64

# An Ogg page is a header, a table with a byte for the size of each segment, and the segments.
_OGG_PAGE_START = b"OggS\0"
_OGG_HEADER_BYTES = 27
_OGG_FLAGS_AT = 5
_OGG_SEGMENT_COUNT_AT = 26
_OGG_LAST_PAGE_FLAG = 4

# An ASF header has an object with this identifier. The file's size lies at these bytes after it.
_ASF_FILE_PROPERTIES = uuid.UUID("8CABDCA1-A947-11CF-8EE4-00C00C205365").bytes_le
_ASF_FILE_SIZE = slice(24, 32)

# A Matroska file is a header and then a segment, which has this identifier.
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def lacks_its_ending(file: BinaryIO, format_name: str) -> bool:
    """Whether a file does not end as its format must, but for padding.

    Args:
        file: The video. Its position is kept, since FFmpeg may be reading it.
        format_name: FFmpeg's name for the container. One that is not checked here gives False.
    """
    position = file.tell()
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    head = file.read(_EDGE_BYTES)
    file.seek(max(size - _EDGE_BYTES, 0))
    tail = file.read()
    file.seek(position)

    # The last bytes of the content may look like padding, so every place where it could end is tried.
    padding_bytes = min(len(tail) - len(tail.rstrip(_PADDING)), _MAX_PADDING_BYTES)
    possible_tails = (tail[: len(tail) - dropped] for dropped in range(padding_bytes + 1))
    return all(_ends_wrongly(format_name, head, possible_tail, size) for possible_tail in possible_tails)


def matroska_breaks_off(file: BinaryIO) -> bool:
    """Whether an element of a Matroska file states more content than the file has.

    A browser's recording states no length for its segment and clusters, and may stop within the header of a next
    element. That is as whole as a recording that stops before the header.
    """
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    while True:
        identifier = _read_ebml_number(file)
        length_field = _read_ebml_number(file)
        if identifier is None or length_field is None:
            return False
        # Seven bits of each byte hold the length. Where all are set, it is not stated, and the children follow.
        unstated = 2 ** (7 * len(length_field)) - 1
        length = int.from_bytes(length_field) & unstated
        if length == unstated:
            continue
        if file.tell() + length > size:
            return True
        if identifier == _MATROSKA_SEGMENT:
            return False
        file.seek(length, io.SEEK_CUR)


def _read_ebml_number(file: BinaryIO) -> bytes | None:
    """The bytes of the next identifier or length, or None if the file ends first. Leading zero bits tell how many."""
    first = file.read(1)
    if not first:
        return None
    further_bytes = 8 - first[0].bit_length()
    rest = file.read(further_bytes)
    return first + rest if len(rest) == further_bytes else None


def _ends_wrongly(format_name: str, head: bytes, tail: bytes, size: int) -> bool:
    match format_name:
        case "mpegts":
            return not _ends_with_whole_ts_packets(tail)
        case "mpeg":
            return _last_ps_packet_end(tail) > len(tail)
        case "nut":
            index_length = int.from_bytes(tail[_NUT_INDEX_LENGTH])
            return not 0 < index_length <= size
        case "gif":
            return _GIF_TRAILER not in tail[-_GIF_TRAILER_WITHIN_BYTES:]
        case "ogg":
            return not _ends_with_last_ogg_page(tail)
        case "asf":
            _, _, properties = head.partition(_ASF_FILE_PROPERTIES)
            stated_size = int.from_bytes(properties[_ASF_FILE_SIZE], "little")
            return stated_size > size
    return False


def _ends_with_whole_ts_packets(tail: bytes) -> bool:
    """Whether the last two packets have their sync bytes in place, for any of the packet sizes."""
    for packet_size, sync_from_end in _TS_SYNC_FROM_END_BY_PACKET_SIZE.items():
        syncs_backwards = tail[-sync_from_end::-packet_size]
        if syncs_backwards.startswith(2 * _TS_SYNC):
            return True
    return False


def _last_ps_packet_end(tail: bytes) -> int:
    """Where in `tail` the last packet says that it ends, or 0 if none is found."""
    last_pack = tail.rfind(_PS_PACK_START)
    if last_pack < 0:
        return 0
    # Sound can mimic a start code, so the packets are walked by their lengths from the last pack's first.
    end = 0
    header = _PS_PACKET_HEADER.search(tail, last_pack)
    while header:
        end = header.end() + int.from_bytes(header["length"])
        header = _PS_PACKET_HEADER.match(tail, end)
    return end


def _ends_with_last_ogg_page(tail: bytes) -> bool:
    """Whether the last page is marked as the last of its stream, and is whole."""
    page = tail[tail.rfind(_OGG_PAGE_START) :]
    if len(page) < _OGG_HEADER_BYTES:
        return False
    is_marked_last = bool(page[_OGG_FLAGS_AT] & _OGG_LAST_PAGE_FLAG)
    table_end = _OGG_HEADER_BYTES + page[_OGG_SEGMENT_COUNT_AT]
    segment_sizes = page[_OGG_HEADER_BYTES:table_end]
    return is_marked_last and len(page) >= table_end + sum(segment_sizes)
