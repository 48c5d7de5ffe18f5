"""The paper's teachers.

Each is in two halves. The modules here cut patches and do the geometry, and can be imported without torch.
`networks` holds the torch half. This module is cheap to import.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

Sample = tuple["np.ndarray", ...]  # a network's arguments for one image
Network = Callable[[Sequence[Sample]], list["np.ndarray"]]  # one answer a sample
