"""One pass over a video's pictures that turns its faces into tracklets, with their crops.

Each new picture goes through four steps:

1. Every follower takes a step. One that loses its face ends its tracklet.
2. The places where a face was just lost are searched, since it is likely to come back there.
3. The scheduler may ask for a search for new faces.
4. The oldest pictures are cropped and let go.

A face that either search finds starts a tracklet. It has usually been in view for a moment by then, so it is first
followed backwards. Only the last few pictures are held: enough for that, for smoothing with a centred window, and for
cropping across a short gap. So a video is decoded once, and its length does not add to the pictures in memory.
"""

import numpy as np

from ...core.spool import Spool
from ..media.picture import Picture
from ..settings import PreprocessSettings
from .appearance import Appearance, KeptAppearance
from .boxes import longer_sides, overlaps, squares
from .cropping import Cropper, HeldPictures
from .detector import Detector, Face
from .follower import Follower, Step
from .search_schedule import Search, SearchScheduler
from .tracklet import SMOOTHING_RADIUS_S, Tracklet

# A tracklet starts only on a face that O-Net is sure of. A follower then keeps it at a lower score.
_MIN_START_SCORE = 0.9
# More faces are followed than are stored, by this many, since some prove brief or only pictures.
_SPARE_FOLLOWERS = 4
# The longest time between keyframes. O-Net is the main cost of following, and a still face needs it no more often.
_REFINE_INTERVAL_S = 0.27

# The time between the appearances that a tracklet keeps, for linking it and for judging whether it is alive.
_APPEARANCE_INTERVAL_S = 0.5
# A tracklet keeps one at every keyframe until it has this many, so that a brief one can be judged too.
_MIN_APPEARANCES = 9
# Two faces that overlap by more than this, of the smaller, are passing each other, and their followers could swap.
_PASSING_OVERLAP = 0.6
# An appearance whose colours are less like the last one's than this is somebody else's, as after a dissolve.
_MIN_GRADUAL_COLOUR_LIKENESS = 0.7

# A face that is hidden for at most this long, as by a hand, has its gap bridged. The gap's pictures must be held.
_MAX_GAP_S = 1.2
# Meanwhile its place is searched this often, which is cheap, because the region is small and the face's size is known.
_LOST_SEARCH_INTERVAL_S = 0.15
# That search covers a square of this many box sides, since the face may have moved.
_LOST_SEARCH_SCALE = 2.5
# It is for faces down to this share of the lost one's size.
_LOST_SEARCH_MIN_SIZE = 0.6
# To tell whether a tracklet starts where another ended, both boxes are enlarged by this, which allows for movement.
_SAME_PLACE_SCALE = 1.5
# They must then overlap by more than this.
_SAME_PLACE_OVERLAP = 0.25
# Two boxes in one frame that overlap by more than this, of the smaller, are one face.
_SAME_FACE_OVERLAP = 0.5

# The memory for held pictures. Where they are very large, fewer are held, and only shorter gaps are bridged.
_MAX_HELD_BYTES = 200 * 2**20
# However large they are, this many stay, so that the frame before the newest is always at hand.
_MIN_HELD_FRAMES = 2
# The frames that are cropped at a time, which share the cost of smoothing the path.
_CROP_BATCH_FRAMES = 8


class Tracker:
    """Tracks the faces of one video. Give it each picture in order with `add`, and then call `finish`.

    Args:
        detector: Finds and refines the faces.
        settings: These say how to crop, and how many faces are wanted.
        frame_step_s: The usual time from one frame to the next.
        spool: Keeps the crops and appearances.
    """

    def __init__(self, detector: Detector, settings: PreprocessSettings, frame_step_s: float, spool: Spool) -> None:
        self._detector = detector
        self._frame_step_s = frame_step_s
        self._spool = spool
        self._max_followers = settings.max_faces + _SPARE_FOLLOWERS
        self._held = HeldPictures()
        self._cropper = Cropper(self._held, settings, frame_step_s, spool)
        self._scheduler: SearchScheduler | None = None  # made once the first picture gives the size

        self._frame = -1  # the number of the newest picture
        self._tracklets: list[Tracklet] = []  # all, in the order found
        self._recent: list[Tracklet] = []  # those that may still need crops or be continued
        self._followers: dict[Tracklet, Follower] = {}  # of those that have not ended

        self._refine_every = self._in_frames(_REFINE_INTERVAL_S)
        self._appearance_every = self._in_frames(_APPEARANCE_INTERVAL_S)
        self._lost_search_every = self._in_frames(_LOST_SEARCH_INTERVAL_S)
        self._max_gap = self._in_frames(_MAX_GAP_S)
        self._smoothing_radius = self._in_frames(SMOOTHING_RADIUS_S)

    def add(self, picture: Picture) -> None:
        """Take in the video's next picture."""
        self._frame += 1
        self._held.append(picture)

        for tracklet in list(self._followers):
            self._follow(tracklet)

        lost = self._just_lost()
        for tracklet in lost:
            self._search_for_lost(tracklet)

        self._search_if_scheduled()

        awaits_face = bool(lost) or not self._followers
        if len(self._held.frames) >= self._frames_to_hold(picture, awaits_face=awaits_face) + _CROP_BATCH_FRAMES:
            self._crop_and_drop_oldest(_CROP_BATCH_FRAMES)

    def finish(self) -> list[Tracklet]:
        """End the video, and return all its tracklets in the order found."""
        # A video can be over before the most thorough search was due.
        if self._held.frames and not self._tracklets:
            self._search_if_scheduled(final=True)
        for tracklet in list(self._followers):
            self._end(tracklet, suddenly=False)
        self._crop_and_drop_oldest(len(self._held.frames))
        return self._tracklets

    # Following

    def _follow(self, tracklet: Tracklet) -> None:
        """Extend a tracklet to the newest frame, or end it."""
        follower = self._followers[tracklet]
        overlap = self._overlap_with_others(follower)
        step = follower.step(self._held[self._frame], crowded=overlap > 0)
        if step.is_lost:
            self._end(tracklet, suddenly=step is Step.LOST_SUDDENLY)
            return

        if step.is_keyframe:
            is_passing = overlap > _PASSING_OVERLAP
            is_relit = step is Step.RELIT
            if is_passing or is_relit or self._appearance_is_due(tracklet):
                appearance = Appearance.at(self._held[self._frame], follower.face.box)
                if not is_relit and _is_somebody_else(appearance, tracklet, is_passing=is_passing):
                    self._end(tracklet, suddenly=True, is_blended=True)
                    return
                tracklet.appearances.append(appearance.kept_in(self._spool))
            tracklet.keyframes.add(self._frame, follower.face)
        tracklet.last_frame = self._frame

    def _overlap_with_others(self, follower: Follower) -> float:
        """The most that any other followed face overlaps this one, as a share of the smaller."""
        other_boxes = [other.face.box for other in self._followers.values() if other is not follower]
        if not other_boxes:
            return 0
        return overlaps(np.array(other_boxes), follower.face.box, of_smaller=True).max()

    def _appearance_is_due(self, tracklet: Tracklet) -> bool:
        """Whether the tracklet has few appearances yet, or a new interval has begun since its last keyframe."""
        if len(tracklet.appearances) < _MIN_APPEARANCES:
            return True
        last_keyframe = tracklet.keyframes.frames[-1]
        return self._frame // self._appearance_every > last_keyframe // self._appearance_every

    def _end(self, tracklet: Tracklet, *, suddenly: bool, is_blended: bool = False) -> None:
        del self._followers[tracklet]
        tracklet.ends_suddenly = suddenly
        # Its last appearance is the likeliest to match the tracklet that continues it. One that is partly
        # somebody else's would match that person's.
        if not is_blended and tracklet.last_frame in self._held.frames:
            tracklet.appearances.append(self._keep_appearance(tracklet.last_frame, tracklet.keyframes.last_face))

    # Searching

    def _just_lost(self) -> list[Tracklet]:
        """The tracklets that ended so recently that their gap could still be bridged, and that none has continued."""
        continued = {tracklet.predecessor for tracklet in self._recent}
        lost = []
        for tracklet in self._recent:
            if tracklet in self._followers or tracklet in continued:
                continue
            # A face that was seen in just one frame is not waited for.
            is_established = len(tracklet.frames) > 1 or tracklet.predecessor is not None
            if is_established and _gap_between(tracklet, self._frame) <= self._max_gap:
                lost.append(tracklet)
        return lost

    def _search_for_lost(self, tracklet: Tracklet) -> None:
        """Search where a tracklet ended: at once, and then at intervals."""
        if _gap_between(tracklet, self._frame) % self._lost_search_every == 0:
            box = tracklet.keyframes.last_face.box
            min_side = _LOST_SEARCH_MIN_SIZE * float(longer_sides(box))
            self._search(Search(squares(box, _LOST_SEARCH_SCALE), min_side))

    def _search_if_scheduled(self, *, final: bool = False) -> None:
        picture = self._held[self._frame]
        if self._scheduler is None:
            self._scheduler = SearchScheduler(picture, self._frame_step_s)
        search = self._scheduler.plan(self._frame, picture, self._followed_boxes(), final=final)
        if search is not None:
            self._search(search)

    def _search(self, search: Search) -> None:
        """Search the newest picture, and start a tracklet on each new face, the largest first."""
        faces = self._detector.search(
            self._held[self._frame],
            search.region,
            min_side=search.min_side,
            min_score=_MIN_START_SCORE,
            known=self._followed_boxes(),
        )
        for face in sorted(faces, key=lambda face: longer_sides(face.box), reverse=True):
            if len(self._followers) < self._max_followers:
                self._start(face)

    def _followed_boxes(self) -> list[np.ndarray]:
        return [follower.face.box for follower in self._followers.values()]

    # Starting a tracklet

    def _start(self, face: Face) -> None:
        tracklet = Tracklet(first_frame=self._frame, last_frame=self._frame)
        tracklet.keyframes.add(self._frame, face)
        tracklet.appearances.append(self._keep_appearance(self._frame, face))
        self._follow_backwards(tracklet)
        tracklet.predecessor = self._predecessor_of(tracklet)

        self._followers[tracklet] = self._new_follower(face)
        self._recent.append(tracklet)
        self._tracklets.append(tracklet)

    def _follow_backwards(self, tracklet: Tracklet) -> None:
        """Extend a new tracklet back through the held pictures, until its face is lost or is another tracklet's."""
        follower = self._new_follower(tracklet.keyframes.first_face)
        for frame in reversed(self._held.frames[:-1]):
            box_before_step = follower.face.box
            step = follower.step(self._held[frame])
            # Both boxes count: a fast face can step onto an earlier tracklet of its own that it was clear of before.
            if self._is_tracked(box_before_step, frame) or self._is_tracked(follower.face.box, frame):
                break
            if step.is_lost:
                tracklet.starts_suddenly = step is Step.LOST_SUDDENLY
                break
            tracklet.first_frame = frame
            if step.is_keyframe:
                tracklet.keyframes.add(frame, follower.face)

        if tracklet.first_frame < self._frame:
            tracklet.appearances.insert(0, self._keep_appearance(tracklet.first_frame, tracklet.keyframes.first_face))

    def _is_tracked(self, box: np.ndarray, frame: int) -> bool:
        """Whether a tracklet already has the face at `box` in that frame."""
        faces = (tracklet.keyframes.face_near(frame) for tracklet in self._recent if frame in tracklet.frames)
        return any(overlaps(face.box, box, of_smaller=True) > _SAME_FACE_OVERLAP for face in faces)

    def _predecessor_of(self, tracklet: Tracklet) -> Tracklet | None:
        """The last tracklet to end where this one starts, if the gap is short and its pictures are still held."""
        start_place = squares(tracklet.keyframes.first_face.box, _SAME_PLACE_SCALE)
        overlap_of = {}
        for other in self._recent:
            gap_is_short = 0 <= _gap_between(other, tracklet.first_frame) <= self._max_gap
            gap_is_held = other.last_frame + 1 in self._held.frames
            if gap_is_short and gap_is_held:
                end_place = squares(other.keyframes.last_face.box, _SAME_PLACE_SCALE)
                overlap_of[other] = overlaps(end_place, start_place)
        candidates = [other for other, overlap in overlap_of.items() if overlap > _SAME_PLACE_OVERLAP]
        return max(candidates, key=lambda other: (other.last_frame, overlap_of[other]), default=None)

    def _new_follower(self, face: Face) -> Follower:
        return Follower(self._detector, self._held[self._frame], face, refine_every=self._refine_every)

    def _keep_appearance(self, frame: int, face: Face) -> KeptAppearance:
        return Appearance.at(self._held[frame], face.box).kept_in(self._spool)

    # Letting pictures go

    def _frames_to_hold(self, picture: Picture, *, awaits_face: bool) -> int:
        """How many of the newest pictures cannot be cropped yet, as far as memory allows."""
        # A frame's crop depends on the whole smoothing window, whose end depends on the next keyframe.
        wanted = self._smoothing_radius + self._refine_every
        if awaits_face:
            wanted += self._max_gap
        affordable = _MAX_HELD_BYTES // picture.nbytes - _CROP_BATCH_FRAMES
        return min(wanted, max(affordable, _MIN_HELD_FRAMES))

    def _crop_and_drop_oldest(self, count: int) -> None:
        frames = self._held.frames[:count]
        for tracklet in self._recent:
            self._cropper.crop(tracklet, frames)
        self._held.drop_oldest(count)
        # A tracklet can be continued for as long as the frame after its last is held.
        self._recent = [tracklet for tracklet in self._recent if tracklet.last_frame + 1 >= frames.stop]

    def _in_frames(self, seconds: float) -> int:
        return max(1, round(seconds / self._frame_step_s))


def _gap_between(tracklet: Tracklet, frame: int) -> int:
    """How many frames lie between the tracklet's last and `frame`. It is negative unless `frame` is later."""
    return frame - tracklet.last_frame - 1


def _is_somebody_else(appearance: Appearance, tracklet: Tracklet, *, is_passing: bool) -> bool:
    """Whether another face has taken this one's place too gradually for its follower to notice.

    That happens when one passes in front of the other, and in a dissolve.
    """
    previous = tracklet.appearances[-1].load()
    if is_passing:
        return not appearance.matches(previous)
    if appearance.colour_likeness(previous) >= _MIN_GRADUAL_COLOUR_LIKENESS:
        return False
    # A lamp can change the colours while the grey thumbnail, by which the follower goes, stays the same.
    return not previous.differs_only_in_light(appearance)
