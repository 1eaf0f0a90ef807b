"""Signs that a file was cut short, for the containers whose demuxers take a cut for the end.

Each format ends in a way of its own, which is checked in the file's raw bytes.
"""

import io
import re
import uuid
from typing import BinaryIO

# What is read from each end of the file. It holds the largest Ogg page.
_EDGE_BYTES = 2**16

# An MPEG-TS packet's size, and how far its sync byte lies from its end: plain, with a timecode first as in M2TS, and
# with error correction after.
_TS_SYNC_FROM_END_BY_PACKET_SIZE = {188: 188, 192: 188, 204: 204}
_TS_SYNC = b"\x47"

# MPEG-PS is a row of packs. Each packet of a pack starts with a code for its stream, and two bytes of length.
_PS_PACK_START = b"\0\0\1\xba"
_PS_PACKET_HEADER = re.compile(b"\0\0\1[\xbd-\xef](?P<length>..)", re.DOTALL)

# NUT ends with the length of its closing index, and a checksum.
_NUT_INDEX_LENGTH = slice(-12, -4)

# A GIF ends with an empty block and a semicolon. Some writers leave a little padding after them.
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


def lacks_its_ending(file: BinaryIO, format_name: str) -> bool:
    """Whether a file does not end as its format must.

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
