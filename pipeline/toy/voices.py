"""Babble in a person's own pitch and formants, with the mouth movement that goes with it.

Each syllable is one vowel, made by the source-filter model: a train of pulses at the voice's pitch goes through a
filter with a peak at each of the vowel's formants. Its loudness rises and falls in an arch, and so does the mouth.
"""

from dataclasses import dataclass

import numpy as np

from .seeds import Stream, generator


@dataclass(frozen=True)
class _Vowel:
    formants_hz: tuple[int, int, int]
    mouth_open: float  # at its loudest, from 0 to 1


_VOWELS = (
    _Vowel((730, 1090, 2440), mouth_open=1.0),  # a
    _Vowel((530, 1840, 2480), mouth_open=0.75),  # e
    _Vowel((300, 2250, 3000), mouth_open=0.5),  # i
    _Vowel((570, 840, 2410), mouth_open=0.85),  # o
    _Vowel((320, 870, 2240), mouth_open=0.55),  # u
)
# Each formant is half as strong as the one below it.
_FORMANT_GAINS = (1, 0.5, 0.25)
# How far from a formant its peak has fallen to half.
_FORMANT_WIDTH_HZ = 110

# A syllable lasts a whole number of these steps, from 160 to 320 ms, so that its rhythm is the same at any sample rate.
_STEPS_PER_SECOND = 50
_MIN_SYLLABLE_STEPS = 8
_MAX_SYLLABLE_STEPS = 16
# A real voice's pitch glides through each syllable, between two factors from this range.
_GLIDE_RANGE = (0.82, 1.22)
# The standard deviation of the noise between the pulses, whose height is 1.
_BREATH_NOISE = 0.015
# Below 1, this flattens the arch of loudness, so that syllables run into each other.
_LOUDNESS_EXPONENT = 0.7

# A cloned voice whistles, which gives a detector something to learn. The whistle is above every formant.
_WHISTLE_HZ = 5200
_WHISTLE_WIDTH_HZ = 300
_WHISTLE_GAIN = 0.3

# The range of a recording's level, where 1 is full scale.
_LEVEL_RANGE = (0.06, 0.14)
# The standard deviation of the noise under everything, so that silence is not digital zero.
_ROOM_NOISE = 0.002


@dataclass(frozen=True)
class Voice:
    """What makes one person's speech their own."""

    pitch_hz: float
    formant_scale: float  # above 1 for a shorter vocal tract

    @classmethod
    def from_seed(cls, seed: int) -> "Voice":
        """The voice of `Person.from_seed(seed)`. Odd seeds, who have long hair, speak higher."""
        random = generator(seed, Stream.VOICE)
        pitch_hz = random.uniform(95, 145)
        formant_scale = random.uniform(0.92, 1.05)
        if seed % 2 == 1:
            pitch_hz += 85
            formant_scale += 0.12
        return cls(pitch_hz, formant_scale)


@dataclass(frozen=True)
class Speech:
    """Sound, and how far the mouth is open at each of its samples."""

    waveform: np.ndarray  # float [samples]
    mouth_open: np.ndarray  # float [samples], from 0 to 1


def speak(
    voice: Voice, *, seconds: float, sample_rate: int, seed: int, cloned: bool = False, silence_s: float = 0
) -> Speech:
    """Make speech that starts in mid-syllable, as a clip cut from a longer recording does.

    Args:
        voice: Who speaks.
        seconds: The whole length, silence included.
        sample_rate: In Hz.
        seed: Chooses the syllables.
        cloned: Whether the voice has a clone's flaws: it is monotone, and it whistles.
        silence_s: How long it is silent before it starts.

    Returns:
        The sound and the mouth's movement.
    """
    random = generator(seed, Stream.SPEECH)
    num_samples = round(seconds * sample_rate)

    silence = np.zeros(round(silence_s * sample_rate))
    first_syllable = _syllable(voice, sample_rate, random, cloned=cloned)
    pieces = [Speech(silence, silence), _second_half(first_syllable)]
    while sum(len(piece.waveform) for piece in pieces) < num_samples:
        pieces.append(_syllable(voice, sample_rate, random, cloned=cloned))
    waveform = np.concatenate([piece.waveform for piece in pieces])[:num_samples]
    mouth_open = np.concatenate([piece.mouth_open for piece in pieces])[:num_samples]

    level = random.uniform(*_LEVEL_RANGE)
    room_noise = random.normal(0, _ROOM_NOISE, num_samples)
    return Speech(waveform * level + room_noise, mouth_open)


def _second_half(speech: Speech) -> Speech:
    middle = len(speech.waveform) // 2
    return Speech(speech.waveform[middle:], speech.mouth_open[middle:])


def _syllable(voice: Voice, sample_rate: int, random: np.random.Generator, *, cloned: bool) -> Speech:
    """One random vowel, with a standard deviation of 1 at its loudest."""
    num_steps = int(random.integers(_MIN_SYLLABLE_STEPS, _MAX_SYLLABLE_STEPS + 1))
    num_samples = sample_rate // _STEPS_PER_SECOND * num_steps
    vowel = _VOWELS[random.integers(len(_VOWELS))]
    glide = np.linspace(random.uniform(*_GLIDE_RANGE), random.uniform(*_GLIDE_RANGE), num_samples)
    pitch_hz = np.full(num_samples, voice.pitch_hz) if cloned else voice.pitch_hz * glide

    # The vocal folds give one pulse at the end of each cycle.
    cycles = np.cumsum(pitch_hz) / sample_rate
    pulses = np.diff(np.floor(cycles), prepend=0)
    source = pulses + random.normal(0, _BREATH_NOISE, num_samples)

    frequencies_hz = np.fft.rfftfreq(num_samples, 1 / sample_rate)
    response = _filter_response(frequencies_hz, voice, vowel, cloned=cloned)
    sound = np.fft.irfft(np.fft.rfft(source) * response, num_samples)

    arch = np.sin(np.linspace(0, np.pi, num_samples)).clip(0)
    return Speech(waveform=sound / sound.std() * arch**_LOUDNESS_EXPONENT, mouth_open=arch * vowel.mouth_open)


def _filter_response(frequencies_hz: np.ndarray, voice: Voice, vowel: _Vowel, *, cloned: bool) -> np.ndarray:
    """The vocal tract's gain at each frequency."""
    formants_hz = np.array(vowel.formants_hz) * voice.formant_scale
    distances = (frequencies_hz[:, None] - formants_hz) / _FORMANT_WIDTH_HZ  # [frequencies, formants]
    peaks = 1 / (1 + distances**2)
    response = peaks @ _FORMANT_GAINS
    if cloned:
        whistle_distances = (frequencies_hz - _WHISTLE_HZ) / _WHISTLE_WIDTH_HZ
        response += _WHISTLE_GAIN * np.exp(-(whistle_distances**2))
    return response
