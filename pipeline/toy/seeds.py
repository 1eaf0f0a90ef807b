"""Random generators for toy media. One seed gives a person their face and voice, so each use has its own stream."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """What a generator is for. Changing a number changes every video that is generated."""

    FACE = 1
    BACKDROP = 2
    VOICE = 3
    SPEECH = 4
    LEADING_SILENCE = 5
    SCENE = 6


def generator(seed: int, stream: Stream) -> np.random.Generator:
    """A generator that is independent of the same seed's other streams."""
    return np.random.default_rng([seed, stream.value])
