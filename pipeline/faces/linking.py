"""From a video's pictures to its face tracks, by linking tracklets into people.

A person's face falls into several tracklets wherever it was hidden, turned away or cut from. Each tracklet starts as a
person of its own, and people are merged in three steps, from the surest evidence to the least sure. Two who share a
frame are never merged.

1. A tracklet continues the one that was just in the same place, if their appearances agree.
2. Whole people are compared, wherever and whenever they appear, and each joins the one that it matches best.
3. A face that looks different for an instant, in the middle of one person's shot, is that person, in a flicker or
   behind a hand.

A merged person has more appearances to be recognised by, so the last two steps are repeated.
"""

import itertools
from collections.abc import Iterable

from ...core.spool import Spool
from ..media.picture import Picture
from ..settings import PreprocessSettings
from ..shards.sample_writer import EncodedTrack
from .appearance import MIN_MATCH_LIKENESS, closest_pairs
from .detector import detector_on
from .person import Person, track_of
from .ranking import rank_people
from .tracker import Tracker
from .tracklet import Tracklet

# Everybody is compared with at most this many people, those seen longest, which bounds the time that crowds take.
_MAX_PEOPLE_COMPARED = 32
# The most rounds of comparing whole people. They end sooner once one merges nobody.
_MAX_ROUNDS = 3
# No edit cuts to somebody else and back within this time, but flashes and burnt-in graphics come and go in it.
_MAX_FLICKER_S = 0.2
# A face behind a moving hand matches itself for at most this many frames, and cannot be known by its skin.
_MAX_COVERED_FRAMES = 2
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

    people = link_tracklets(tracklets, frame_step_s)
    ranked = rank_people(people, num_frames=num_frames, frame_step_s=frame_step_s)
    return [track_of(person, num_frames, settings) for person in ranked[: settings.max_faces]]


def link_tracklets(tracklets: list[Tracklet], frame_step_s: float) -> list[Person]:
    """Sort a video's tracklets into the people whom they show."""
    people = _join_continuations(tracklets)
    for _ in range(_MAX_ROUNDS):
        num_before = len(people)
        people = _merge_matching(people)
        people = _merge_flickers(people, max_frames=round(_MAX_FLICKER_S / frame_step_s))
        if len(people) == num_before:
            break
    return people


def _join_continuations(tracklets: list[Tracklet]) -> list[Person]:
    """Make a person of each chain of tracklets that continue their predecessors."""
    person_ending_with: dict[Tracklet, Person] = {}
    for tracklet in sorted(tracklets, key=lambda tracklet: tracklet.first_frame):
        previous = tracklet.predecessor
        if previous in person_ending_with and _continues(tracklet, previous):
            person = person_ending_with.pop(previous)
            person.tracklets.append(tracklet)
        else:
            person = Person([tracklet])
        person_ending_with[tracklet] = person
    return list(person_ending_with.values())


def _continues(tracklet: Tracklet, previous: Tracklet) -> bool:
    """Whether a tracklet shows the same person as the one that ended in its place just before."""
    pairs = closest_pairs(previous.appearances, tracklet.appearances)
    if previous.ends_suddenly or tracklet.starts_suddenly:
        return any(earlier.matches(later) for earlier, later in pairs)
    # A face that fades from view and back in the same place has had no chance to become another.
    return any(earlier.matches_loosely(later) for earlier, later in pairs)


def _merge_matching(people: list[Person]) -> list[Person]:
    """Merge each person into the best match among those who are seen for longer."""
    distinct: list[Person] = []
    for person in sorted(people, key=lambda person: person.frames_seen, reverse=True):
        candidates = [other for other in distinct[:_MAX_PEOPLE_COMPARED] if not person.is_ever_seen_with(other)]
        likeness_to = {other: _likeness(person, other) for other in candidates}
        matches = [other for other in candidates if likeness_to[other] >= MIN_MATCH_LIKENESS]
        if matches:
            max(matches, key=lambda other: likeness_to[other]).absorb(person)
        else:
            distinct.append(person)
    return distinct


def _likeness(first: Person, second: Person) -> float:
    """The likeness of two people where they are most alike, which is where their poses agree."""
    return max(ours.likeness(theirs) for ours, theirs in closest_pairs(first.appearances, second.appearances))


def _merge_flickers(people: list[Person], *, max_frames: int) -> list[Person]:
    """Merge into each person whoever takes their place for at most `max_frames` at a time, and could be them."""
    person_in = {tracklet: person for person in people for tracklet in person.tracklets}
    for person in people:
        for before, after in itertools.pairwise(person.tracklets):
            host = person_in[before]
            for flicker in _flickers_between(before, after, max_frames):
                guest = person_in[flicker]
                if guest is host or host.is_ever_seen_with(guest):
                    continue
                is_covered = guest.frames_seen <= _MAX_COVERED_FRAMES
                if is_covered or before.appearances[-1].load().has_skin_of(flicker.appearances[0].load()):
                    host.absorb(guest)
                    person_in.update(dict.fromkeys(guest.tracklets, host))
    return list(dict.fromkeys(person_in.values()))


def _flickers_between(before: Tracklet, after: Tracklet, max_frames: int) -> list[Tracklet]:
    """The tracklets that lead in one place from `before` to `after`, if there are such and all are brief."""
    between = []
    tracklet = after.predecessor
    while tracklet is not before:
        if tracklet is None or tracklet.first_frame <= before.last_frame or len(tracklet.frames) > max_frames:
            return []
        between.append(tracklet)
        tracklet = tracklet.predecessor
    return between
