"""Rows of a list that name no video: a row of totals, a footer, or the fence that closes a Markdown block.

A video needs no extension and need not be present, so no single sign tells. A row is a remark only if all these hold:

- at least half of the list's paths look like a file's, with an extension or a folder, and this row's does not;
- at most one of its cells holds a word, whereas a video's row usually has a label or a name beside its path;
- there is no such file.
"""

import re
from dataclasses import replace

from ...core.storage import Location
from ...core.tables import Sheet
from ..paths import VIDEO_SUFFIXES
from .listing import find_files

# An extension has a letter in it, which the decimals of a total have not.
_FOLDER_OR_EXTENSION = re.compile(r"[/\\]|\.\d*[A-Za-z]\w*$")


def find_remarks(sheet: Sheet, folder: Location) -> list[int]:
    """The indices of the rows that are remarks, in a list that lies in `folder`."""
    cells = sheet.column("path")
    unlike_paths = [index for index, cell in enumerate(cells) if not _looks_like_path(cell)]
    if len(unlike_paths) > len(cells) / 2:
        return []
    suspects = [index for index in unlike_paths if _reads_like_remark(sheet, index)]
    files = find_files(folder, [cells[index] for index in suspects])
    return [index for index in suspects if cells[index] not in files]


def without_rows(sheet: Sheet, indices: list[int]) -> Sheet:
    """`sheet` without the rows at `indices`. The others keep their numbers."""
    if not indices:
        return sheet
    kept = sorted(set(range(len(sheet))).difference(indices))
    return replace(
        sheet,
        columns={name: [cells[index] for index in kept] for name, cells in sheet.columns.items()},
        row_numbers=[sheet.row_numbers[index] for index in kept],
        typed=None if sheet.typed is None else sheet.typed.take(kept),
    )


def _looks_like_path(cell: str) -> bool:
    # The first test only saves time.
    return cell.endswith(VIDEO_SUFFIXES) or _FOLDER_OR_EXTENSION.search(cell) is not None


def _reads_like_remark(sheet: Sheet, index: int) -> bool:
    path = sheet.columns["path"][index]
    # An empty or damaged path is a mistake, which the parser of paths reports.
    if not path or "\0" in path:
        return False
    row = [cells[index] for cells in sheet.columns.values()]
    with_words = [cell for cell in row if any(character.isalpha() for character in cell)]
    return len(with_words) <= 1
