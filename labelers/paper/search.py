"""How hard img2pose looks for a face. Cheap to import."""

from typing import NamedTuple


class Search(NamedTuple):
    """The image size, and the number of proposals, with which img2pose looks for a face."""

    min_side_px: int
    max_side_px: int
    candidates: int  # for each level of the pyramid
    proposals: int
    finest_level: int = 0


# Upstream's settings for AFLW2000. The finest level is half of the work, and serves only boxes under 112 px;
# a crop's face is over 200 px at this size.
AFLW2000_SEARCH = Search(min_side_px=400, max_side_px=1400, candidates=500, proposals=10, finest_level=1)
