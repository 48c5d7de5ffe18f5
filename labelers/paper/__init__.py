"""The paper's teachers.

Each is in two halves. The modules here cut patches and do the geometry, and can be imported without torch.
`networks` holds the torch half. This module is cheap to import.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

# An image, and what else its network needs: for img2pose the face's box, and for FAN and gaze the 3 × 3 warp from the
# patch to the image, in continuous pixel coordinates.
Sample = tuple["np.ndarray", ...]
Network = Callable[[Sequence[Sample]], list["np.ndarray"]]  # one answer a sample
