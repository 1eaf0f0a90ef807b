"""The exception for everything that a user can put right."""


class AvshardsError(Exception):
    """Bad input, settings or storage. The message is one line: the bad value, the allowed ones and the remedy."""
