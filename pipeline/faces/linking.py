"""From a video's pictures to its face tracks, by linking tracklets into people.

A person's face falls into several tracklets wherever it was hidden, turned away or cut from. Linking is greedy: the
tracklets are taken in the order in which they start, and each joins the first person who is off screen by then and
whose appearance it matches. The person who was just in the same place is tried first, and then the others, from the one
who came on screen last. A tracklet that matches nobody is a new person. No link is ever undone.
"""

from collections.abc import Iterable

from ...core.spool import Spool
from ..media.picture import Picture
from ..settings import PreprocessSettings
from ..shards.sample_writer import EncodedTrack
from .appearance import closest_pairs
from .detector import detector_on
from .person import Person, track_of
from .ranking import rank_people
from .tracker import Tracker
from .tracklet import Tracklet

# A tracklet is compared with at most this many people, which bounds the time that a long video with crowds takes.
_MAX_PEOPLE_COMPARED = 32
# The tracker's windows are set in seconds. This bounds them in frames, whatever the timestamps claim.
_MIN_FRAME_STEP_S = 1 / 120


def find_tracks(
    pictures: Iterable[Picture], *, frame_step_s: float, settings: PreprocessSettings, device: str, spool: Spool
) -> list[EncodedTrack]:
    """Find, follow and crop the faces of one video.

    Args:
        pictures: Every frame, in order. They are read once.
        frame_step_s: The usual time from one frame to the next.
        settings: These say how to crop, and how many faces to keep.
        device: The torch device that MTCNN runs on.
        spool: Keeps the crops until they are stored.

    Returns:
        One track for each lasting person, with the main face first. The list is empty if there is no such face.
    """
    frame_step_s = max(frame_step_s, _MIN_FRAME_STEP_S)
    tracker = Tracker(detector_on(device), settings, frame_step_s, spool)
    num_frames = 0
    for picture in pictures:
        tracker.add(picture)
        num_frames += 1
    tracklets = tracker.finish()

    people = _link_tracklets(tracklets)
    ranked = rank_people(people, num_frames=num_frames, frame_step_s=frame_step_s)
    return [track_of(person, num_frames, settings) for person in ranked[: settings.max_faces]]


def _link_tracklets(tracklets: list[Tracklet]) -> list[Person]:
    people: list[Person] = []  # whoever came on screen last is first
    for tracklet in sorted(tracklets, key=lambda tracklet: tracklet.first_frame):
        person = _person_shown_in(tracklet, people)
        if person is None:
            person = Person([tracklet])
        else:
            person.tracklets.append(tracklet)
            people.remove(person)
        people.insert(0, person)
    return people


def _person_shown_in(tracklet: Tracklet, people: list[Person]) -> Person | None:
    """The first of `people` whom the tracklet continues, if any."""
    off_screen = [person for person in people if person.last_tracklet.last_frame < tracklet.first_frame]
    candidates = off_screen[:_MAX_PEOPLE_COMPARED]
    in_same_place = [person for person in candidates if person.last_tracklet is tracklet.predecessor]
    elsewhere = [person for person in candidates if person not in in_same_place]
    for person in in_same_place + elsewhere:
        if _continues(tracklet, person):
            return person
    return None


def _continues(tracklet: Tracklet, person: Person) -> bool:
    """Whether any of the tracklet's appearances matches any of the person's."""
    pairs = closest_pairs(person.appearances, tracklet.appearances)
    previous = person.last_tracklet
    is_in_same_place = previous is tracklet.predecessor
    is_sudden = previous.ends_suddenly or tracklet.starts_suddenly
    # A face that fades from view and back in the same place has had no chance to become another.
    if is_in_same_place and not is_sudden:
        return any(earlier.matches_loosely(later) for earlier, later in pairs)
    return any(earlier.matches(later) for earlier, later in pairs)
