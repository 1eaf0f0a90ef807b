"""A video's face tracks: one for each lasting person, the main face first."""

from collections.abc import Iterable

import numpy as np

from ..media.picture import Picture
from ..settings import PreprocessSettings
from ..shards.images import encode_image
from ..shards.sample_writer import EncodedTrack, FaceState
from ..spool import Piece, Spool
from .appearance import KeptLook, closest_pairs, liveliness
from .boxes import longer_sides
from .detector import detector_on
from .tracker import Tracker
from .tracklet import Stretch

# A face lasts if it is seen for a second, or for a third of a shorter video.
_LASTING_S, _LASTING_SHARE = 1.0, 1 / 3
# O-Net takes a knee or a lamp for a face now and then, but not with a steadily high score.
_MIN_MAIN_SCORE, _MIN_OTHER_SCORE = 0.85, 0.95
_PEOPLE_COMPARED = 32
_SHORTEST_STEP_S = 1 / 120  # bounds the windows, which are set in seconds, whatever the timestamps claim

Person = list[Stretch]


def find_tracks(
    pictures: Iterable[Picture], *, frame_step_s: float, settings: PreprocessSettings, device: str, spool: Spool
) -> list[EncodedTrack]:
    frame_step_s = max(frame_step_s, _SHORTEST_STEP_S)
    tracker, num_frames = Tracker(detector_on(device), settings, frame_step_s, spool), 0
    for picture in pictures:
        tracker.add(picture)
        num_frames += 1
    stretches = tracker.finish()

    lasting = min(_LASTING_S / frame_step_s, _LASTING_SHARE * num_frames)
    people = [
        person for person in _people(stretches) if _frames_seen(person) >= lasting and _score(person) >= _MIN_MAIN_SCORE
    ]
    people.sort(key=_prominence, reverse=True)
    if len(people) > 1:
        weighed = [(liveliness(_looks(person)) * _prominence(person), person) for person in people]
        people = [person for weight, person in sorted(weighed, key=lambda pair: -pair[0]) if weight] or people
    people = people[:1] + [person for person in people[1:] if _score(person) >= _MIN_OTHER_SCORE]
    return [_track(person, num_frames, settings) for person in people[: settings.max_faces]]


def _people(stretches: list[Stretch]) -> list[Person]:
    people: list[Person] = []  # the last seen first
    for stretch in sorted(stretches, key=lambda stretch: stretch.first):
        free = [person for person in people if person[-1].last < stretch.first][:_PEOPLE_COMPARED]
        free.sort(key=lambda person: person[-1] is not stretch.before)
        person = next((person for person in free if _continues(person, stretch)), [])
        people = [[*person, stretch], *(other for other in people if other is not person)]
    return people


def _continues(person: Person, stretch: Stretch) -> bool:
    pairs = closest_pairs(_looks(person), stretch.looks)
    # A face that fades from view and back in the same place has had no chance to become another.
    if person[-1] is stretch.before and not (person[-1].ends_suddenly or stretch.starts_suddenly):
        return any(one.could_be(other) for one, other in pairs)
    return any(one.is_like(other) for one, other in pairs)


def _looks(person: Person) -> list[KeptLook]:
    return [look for stretch in person for look in stretch.looks]


def _frames_seen(person: Person) -> int:
    return sum(stretch.last + 1 - stretch.first for stretch in person)


def _score(person: Person) -> float:
    return float(np.median(np.concatenate([stretch.faces.scores for stretch in person])))


def _prominence(person: Person) -> float:
    sides = longer_sides(np.concatenate([stretch.faces.boxes for stretch in person]))
    return float(np.median(sides)) * _frames_seen(person) * _score(person) ** 4


def _track(person: Person, num_frames: int, settings: PreprocessSettings) -> EncodedTrack:
    black = encode_image(np.zeros((settings.crop_size, settings.crop_size, 3), np.uint8), settings)
    images: list[Piece] = [black] * num_frames
    states, scores = np.full(num_frames, FaceState.ABSENT, np.uint8), np.zeros(num_frames, np.float32)
    points, transforms = (
        np.full((num_frames, 7, 2), np.nan, np.float32),
        np.full((num_frames, 2, 3), np.nan, np.float32),
    )
    for previous, stretch in zip([None, *person], person, strict=False):
        for crops in stretch.crops:
            if crops.numbers.start >= stretch.first or stretch.before is previous:
                span = slice(crops.numbers.start, crops.numbers.stop)
                images[span] = crops.images
                points[span] = crops.points
                transforms[span] = crops.transforms
                states[span] = FaceState.BRIDGED
        seen = np.arange(stretch.first, stretch.last + 1)
        states[seen] = FaceState.DETECTED
        scores[seen] = np.interp(seen, stretch.marks, stretch.faces.scores)
    return EncodedTrack(images, states, points[:, :2].reshape(-1, 4), points[:, 2:], scores, transforms)
