"""Which of a video's people get a track, and which of them is the main face."""

from .liveliness import Liveliness, drifts, liveliness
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
# What a face counts for in the choice of the main one. One that is probably pasted still gets a track, since a calm
# person who walks across the frame looks the same, and without a track their video would seem to have one subject.
_WEIGHTS = {Liveliness.LIVELY: 1.0, Liveliness.UNCERTAIN: 0.5, Liveliness.PROBABLY_PASTED: 0.1}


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
    # A lone face that stays in its place is the main one, whether it is alive or not.
    if len(credible) == 1 and not drifts(credible[0].appearances):
        return credible

    ranked = _ranked_without_pictures(credible)
    if not ranked:
        return []
    main, *others = ranked
    sure_others = [person for person in others if person.median_score >= _MIN_OTHER_SCORE]
    return [main, *sure_others]


def _prominence(person: Person) -> float:
    return person.median_side_px * person.frames_seen * person.median_score**_SCORE_POWER


def _ranked_without_pictures(people: list[Person]) -> list[Person]:
    """Put the living in order. Where there are none, pictures stand in for them, unless they drift across the frame."""
    verdicts = {person: liveliness(person.appearances) for person in people}
    may_be_alive = [person for person in people if verdicts[person] is not Liveliness.PICTURE]
    if may_be_alive:
        return sorted(may_be_alive, key=lambda person: _WEIGHTS[verdicts[person]] * _prominence(person), reverse=True)
    in_place = [person for person in people if not drifts(person.appearances)]
    return sorted(in_place, key=_prominence, reverse=True)
