"""What a command's exit status says."""

from enum import IntEnum


class ExitStatus(IntEnum):
    """The same for every command."""

    DONE = 0
    FINDINGS = 1  # done, but some videos failed, or a check found something
    NOT_DONE = 2
    INTERRUPTED = 130  # as shells report Ctrl-C
