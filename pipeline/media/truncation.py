"""Signs that a file was cut short, for the containers whose demuxers take a cut for the end."""

import io
import re
import uuid
from typing import BinaryIO

_EDGE_BYTES = 2**16  # holds the largest Ogg page
_TRANSPORT_SYNC = b"\x47"
# A transport packet's size, and how far its sync byte lies from its end.
_TRANSPORT_PACKETS = ((188, 188), (192, 188), (204, 204))
_PACK_START, _PACK_PAYLOAD = b"\0\0\1\xba", re.compile(b"\0\0\1[\xbd-\xef](..)", re.DOTALL)
_ASF_FILE_PROPERTIES = uuid.UUID("8CABDCA1-A947-11CF-8EE4-00C00C205365").bytes_le
_OGG_LAST_PAGE = 4


def lacks_its_ending(file: BinaryIO, format_name: str) -> bool:
    """`format_name` is FFmpeg's. The position of `file` is kept."""
    position = file.tell()
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    head = file.read(_EDGE_BYTES)
    file.seek(max(size - _EDGE_BYTES, 0))
    tail = file.read()
    file.seek(position)

    match format_name:
        case "mpegts":
            return not any(tail[-sync::-packet][:2] == 2 * _TRANSPORT_SYNC for packet, sync in _TRANSPORT_PACKETS)
        case "mpeg":
            # Sound can mimic a start code, so the packets are walked by their lengths from the last pack's first.
            start, end = tail.rfind(_PACK_START), 0
            packet = _PACK_PAYLOAD.search(tail, start) if start >= 0 else None
            while packet:
                end = packet.end() + int.from_bytes(packet[1])
                packet = _PACK_PAYLOAD.match(tail, end)
            return end > len(tail)
        case "nut":
            return not 0 < int.from_bytes(tail[-12:-4]) <= size  # the length of the closing index
        case "gif":
            return b"\0;" not in tail[-64:]
        case "ogg":
            page = tail[tail.rfind(b"OggS\0") :]
            if len(page) < 27:
                return True
            return not page[5] & _OGG_LAST_PAGE or len(page) < 27 + page[26] + sum(page[27:][: page[26]])
        case "asf":
            return int.from_bytes(head.partition(_ASF_FILE_PROPERTIES)[2][24:32], "little") > size
    return False
