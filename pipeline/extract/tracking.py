"""Following faces through one shot, a frame at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from avgaze.labelers.faces import Face, Floats, Region
from avgaze.labelers.roles import Labelers
from avgaze.pipeline.extract.face_search import (
    MIN_FACE_PX,
    SAME_FACE,
    detect_down_to,
    detect_near,
    distance,
    locate_near,
    placed,
)
from avgaze.pipeline.video.frame import Frame

MAX_FACES = 6
MIN_FACE_SHARE = 1 / 50  # of the frame's longer side
PEER_SIZE_SHARE = 0.5  # a face smaller than this share of another is in its background

_SEARCH_EVERY_SECONDS = 2.7
_REST_SECONDS = 1.0
_SEEK_SECONDS = 0.6  # for which a lost face is sought where it was
_REMEMBER_SECONDS = 1.5  # after longer, a face in the same place may be someone else's
_MAX_DOUBTS = 2
_MOST_GAP_TO_FLOW = 0.15  # face sizes, as are the next two
_MOST_GAP_TO_DETECTION = 0.2
_LEAST_GAP_TO_NEIGHBOUR = 0.7
_NEW_DETECTION = 0.6
_SURE_DETECTION = 0.75
# The least scores of a detection that vouches for a face in profile.
_FOLLOWED_PROFILE = 0.55
_NEW_PROFILE = 0.8


@dataclass(eq=False)
class Track:
    """One face that is being followed through a shot."""

    number: int
    face: Face  # in the source frame
    seen_seconds: float
    doubts: int = 0  # searches in a row in which the detector did not see it
    resting: bool = False  # neither speaking nor moving, so its old landmarks will do for a while
    flow_centre_px: Floats | None = None  # where optical flow has carried the face's centre, at the last window's end
    place: Region = field(init=False)
    looked_seconds: float = field(init=False)

    def __post_init__(self) -> None:
        self.move(self.face, self.seen_seconds)

    def move(self, face: Face, seconds: float) -> None:
        """Record the face's landmarks as found at this time."""
        self.face, self.place, self.seen_seconds = face, face.region(), seconds
        self.looked_seconds = seconds

    def carried_place(self) -> Region:
        """Return its place, moved as far as optical flow has followed it since."""
        if self.flow_centre_px is None:
            return self.place
        return placed(self.place, 1, *(self.flow_centre_px - self.face.centre_px).tolist())


class FaceTracker:
    """Finds faces and gives each a number that it keeps until the shot ends or it is lost for good."""

    def __init__(self, labelers: Labelers) -> None:
        self._labelers = labelers
        self.tracks: list[Track] = []
        self._numbered = 0
        self._smallest_px = math.inf  # of all the faces followed so far
        self._searched_seconds = -math.inf
        self._confirmed = 0  # how many of the faces being followed the last full search saw too
        self._only: Track | None = None
        self._frame_size_px = (1.0, 1.0)  # where `_only` was chosen
        # Sizes of the faces that the last wide search saw and could not follow: in profile, covered or too many.
        self.unfollowed_px: list[float] = []

    @property
    def locked(self) -> bool:
        """Whether `lock_on` has chosen a face."""
        return self._only is not None

    def lock_on(self, frame: Frame, point_xy: tuple[float, float]) -> None:
        """If there is a face at this point, follow only that one from now on."""
        self.search_afresh()
        self._frame_size_px = frame.size_px
        point_px = [share * side for share, side in zip(point_xy, frame.size_px, strict=True)]

        def miss(track: Track) -> float:
            region = track.place
            return math.dist(region.centre_px, point_px) / region.size_px

        nearest = min(self._update(frame, point_px), key=miss, default=None)
        self._only = nearest if nearest and miss(nearest) < 0.75 else None

    def follow(self, frame: Frame) -> list[Track]:
        """Update the tracks with this frame, and return those seen in it. Frames must come in order."""
        return [track for track in self._update(frame) if self._only in (None, track)]

    def last_sighting(self) -> tuple[float, tuple[float, float]]:
        """Return when the face that `lock_on` chose was last found, and its point in shares of the frame."""
        assert self._only
        (x, y), (width, height) = self._only.place.centre_px, self._frame_size_px
        return self._only.looked_seconds, (x / width, y / height)

    @property
    def has_lost_its_face(self) -> bool:
        """Whether the face that `lock_on` chose is no longer tracked."""
        return self.locked and self._only not in self.tracks

    def look_again(self, track: Track, frame: Frame) -> bool:
        """Make sure that the track's landmarks are this frame's own. False if its face is gone."""
        return track.looked_seconds >= frame.seconds or bool(self._move(frame, [track], []))

    def check_against_flow(self, track: Track, frame: Frame, steps_px: Floats) -> None:
        """Find the face afresh if its landmarks in a window's middle frame have not moved as its pixels have.

        Face Mesh sees a face in almost any region that overlaps one, so it stays behind a head that moves quickly.
        `steps_px` are the head's steps into each of the window's frames. This may drop the track.
        """
        path_px = steps_px.cumsum(0)
        middle_px, centre_px = path_px[len(path_px) // 2], track.face.centre_px
        if track.flow_centre_px is not None:
            expected_px = track.flow_centre_px + middle_px
            if track.looked_seconds < frame.seconds:
                centre_px = expected_px
            elif math.dist(expected_px, centre_px) > _MOST_GAP_TO_FLOW * track.place.size_px:
                expected = placed(track.place, 1, *(expected_px - centre_px).tolist())
                self._restart(track, frame, expected, detect_near(self._labelers.detector, frame, expected))
                centre_px = track.face.centre_px
        track.flow_centre_px = centre_px + path_px[-1] - middle_px

    def drop(self, track: Track) -> None:
        """Stop following a face, since whoever is seen there next may be someone else."""
        self.tracks.remove(track)
        self._searched_seconds -= _SEARCH_EVERY_SECONDS

    def search_afresh(self) -> None:
        """Make the next search for faces a full one, and due at once."""
        self._searched_seconds = -math.inf

    def _update(self, frame: Frame, near_px: Sequence[float] | None = None) -> list[Track]:
        now = frame.seconds
        self.tracks = [track for track in self.tracks if now - track.seen_seconds <= _REMEMBER_SECONDS]
        seen = [track for track in self.tracks if track.resting and now - track.looked_seconds < _REST_SECONDS]
        for track in seen:
            track.seen_seconds = now
        seen += self._move(frame, [track for track in self.tracks if track not in seen], seen)
        lost = [track for track in self.tracks if track not in seen]
        if not self._only and (not seen or now - self._searched_seconds >= self._search_gap_seconds(lost)):
            return self._search(frame, seen, lost, near_px)
        if self._only:
            sought = [one for one in lost if one is self._only]
        else:
            recent = (one for one in lost if now - one.seen_seconds < _SEEK_SECONDS)
            sought = [one for one in recent if not _in_background(one.place, seen)]
        if not sought:
            return seen
        regions = [region for track in sought for region in detect_near(self._labelers.detector, frame, track.place)]
        return seen + self._take_up(frame, regions, seen, lost, None)

    def _search_gap_seconds(self, lost: list[Track]) -> float:
        """Several faces that stay in view are a panel, whose searches take many tiles and seldom find a newcomer."""
        is_panel = len(self.tracks) > 1 and len(self.tracks) == self._confirmed and not lost
        return _SEARCH_EVERY_SECONDS * (2 if is_panel else 1)

    def _move(self, frame: Frame, tracks: list[Track], others: list[Track]) -> list[Track]:
        """Those that are found again near where they were, and not in another's place."""
        moved: list[Track] = []
        least_scores = [
            None if track is not self._only and _in_background(track.place, self.tracks) else _FOLLOWED_PROFILE
            for track in tracks
        ]
        faces = locate_near(self._labelers, frame, [track.carried_place() for track in tracks], least_scores)
        for track, face in zip(tracks, faces, strict=True):
            place = face.region()
            if face.found and distance(track.place, place) < SAME_FACE and not _among(place, others + moved):
                track.move(face, frame.seconds)
                moved.append(track)
        return moved

    def _restart(self, track: Track, frame: Frame, expected: Region, regions: list[Region]) -> None:
        """Locate a face from its detection, if there is one where it is expected and its landmarks lie elsewhere.

        One that lies far off ends the track, since flow may have followed a passing hand to a neighbour.
        """
        others = [one for one in self.tracks if one is not track]
        free = [region for region in regions if not _among(region, others)]
        region = min(free, key=lambda region: distance(expected, region), default=None)
        if not region or distance(expected, region) >= SAME_FACE:
            return
        if math.dist(region.centre_px, track.place.centre_px) > _MOST_GAP_TO_DETECTION * track.place.size_px:
            [face] = locate_near(self._labelers, frame, [region], [None])
            if face.found and _may_be_neighbour(face, track):
                self.drop(track)
            elif face.found:
                track.move(face, frame.seconds)
                track.flow_centre_px = None

    def _search(
        self, frame: Frame, seen: list[Track], lost: list[Track], near_px: Sequence[float] | None
    ) -> list[Track]:
        regions = self._detect(frame)
        if self._searched_seconds == frame.seconds:
            # A landmarker can cling to a hand or a collar for ever; the detector is the second opinion.
            for followed in list(seen):
                self._restart(followed, frame, followed.place, regions)
                followed.doubts = 0 if any(_among(region, [followed]) for region in regions) else followed.doubts + 1
                if followed.doubts > _MAX_DOUBTS:
                    seen.remove(followed)
                    self.tracks.remove(followed)
            self._confirmed = sum(not followed.doubts for followed in seen)
        seen += self._take_up(frame, regions, seen, lost, near_px)
        self.unfollowed_px = [r.size_px for r in regions if r.score >= _SURE_DETECTION and not _among(r, seen)]
        return seen

    def _take_up(
        self, frame: Frame, regions: list[Region], seen: list[Track], lost: list[Track], near_px: Sequence[float] | None
    ) -> list[Track]:
        """Match detections to lost tracks, or start new ones. Returns the tracks that were found so."""
        regions = [region for region in regions if not _among(region, seen)]
        regions.sort(key=lambda region: math.dist(region.centre_px, near_px) if near_px else -region.size_px)
        # A weak detection starts no track, so it is worth a look only where a face was lost.
        tried = [
            region
            for region in regions[:MAX_FACES]
            if near_px or region.score >= _NEW_DETECTION or any(distance(one.place, region) < 1.5 for one in lost)
        ]
        least_scores = [None if not near_px and _in_background(one, seen) else _NEW_PROFILE for one in tried]
        found: list[Track] = []
        for region, face in zip(tried, locate_near(self._labelers, frame, tried, least_scores), strict=True):
            place = face.region()
            if not face.found or _among(place, seen + found):
                continue
            track = min(lost, key=lambda track: distance(track.place, place), default=None)
            if track and distance(track.place, place) < 1 and not _may_be_neighbour(face, track):
                lost.remove(track)
                track.move(face, frame.seconds)
            elif near_px or (len(self.tracks) < MAX_FACES and region.score >= _NEW_DETECTION):
                self._numbered += 1
                self._smallest_px = min(self._smallest_px, place.size_px)
                self.tracks.append(track := Track(self._numbered, face, frame.seconds))
            else:
                continue
            found.append(track)
        return found

    def _detect(self, frame: Frame) -> list[Region]:
        smallest_px = max(MIN_FACE_PX, MIN_FACE_SHARE * max(frame.size_px))
        if self.tracks and self._searched_seconds > -math.inf:
            # The shot has had its fine search, and a newcomer will be about the size of those in it.
            smallest_px = max(
                smallest_px, 0.5 * min(self._smallest_px, *(track.place.size_px for track in self.tracks))
            )
        elif frame.seconds - self._searched_seconds < _SEARCH_EVERY_SECONDS:
            return detect_down_to(self._labelers.detector, frame, 4 * smallest_px)  # keeps faceless footage cheap
        self._searched_seconds = frame.seconds
        return detect_down_to(self._labelers.detector, frame, smallest_px)


def _may_be_neighbour(face: Face, track: Track) -> bool:
    """Whether a face lies so far from the track's that someone else's could have been there all along."""
    height_px = min(face.brow_to_chin_px, track.face.brow_to_chin_px)
    return math.dist(face.centre_px, track.face.centre_px) > _LEAST_GAP_TO_NEIGHBOUR * height_px


def _in_background(region: Region, tracks: Sequence[Track]) -> bool:
    """Such a face seldom speaks, so no extra search is spent on it."""
    return any(region.size_px < PEER_SIZE_SHARE * track.place.size_px for track in tracks)


def _among(region: Region, tracks: Sequence[Track]) -> bool:
    places = (track.place for track in tracks)
    return any(math.dist(region.centre_px, p.centre_px) < 0.5 * max(region.size_px, p.size_px) for p in places)
