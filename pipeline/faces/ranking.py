"""Which of a video's people get a track, and which of them is the main face."""

from .liveliness import liveliness
from .person import Person

# A face lasts if it is seen for this long, or for this share of a shorter video. Anything briefer is not stored.
_LASTING_S = 1.0
_LASTING_SHARE = 1 / 3
# O-Net takes a knee or a lamp for a face now and then, but not with a steadily high score. The main face needs this
# median score, which spares a video whose only face is hard to see.
_MIN_MAIN_SCORE = 0.85
# Any further face needs this, since a false one would make the video seem to show several people.
_MIN_OTHER_SCORE = 0.95
# Scores all lie close to 1, so they are raised to this power before they count towards prominence.
_SCORE_POWER = 4


def rank_people(people: list[Person], *, num_frames: int, frame_step_s: float) -> list[Person]:
    """Drop the faces that are brief, doubtful or only pictures, and put the rest in order.

    Args:
        people: Everybody whom linking found.
        num_frames: The video's length.
        frame_step_s: The time from one frame to the next.

    Returns:
        The people worth a track. The first is the main face: the lively one that is large for longest.
    """
    min_frames = min(_LASTING_S / frame_step_s, _LASTING_SHARE * num_frames)
    lasting = [person for person in people if person.frames_seen >= min_frames]
    credible = [person for person in lasting if person.median_score >= _MIN_MAIN_SCORE]
    if len(credible) <= 1:
        return credible

    by_prominence = sorted(credible, key=_prominence, reverse=True)
    main, *others = _weighed_by_liveliness(by_prominence)
    sure_others = [person for person in others if person.median_score >= _MIN_OTHER_SCORE]
    return [main, *sure_others]


def _prominence(person: Person) -> float:
    return person.median_side_px * person.frames_seen * person.median_score**_SCORE_POWER


def _weighed_by_liveliness(people: list[Person]) -> list[Person]:
    """Order people by liveliness times prominence, and drop the pictures. If all are pictures, all stay as they are."""
    weights = {person: liveliness(person.appearances) * _prominence(person) for person in people}
    alive = [person for person in people if weights[person] > 0]
    if not alive:
        return people
    return sorted(alive, key=lambda person: weights[person], reverse=True)
