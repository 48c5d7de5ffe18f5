"""The paper's teachers.

Each is in two halves. The modules here cut patches and do the geometry, without torch, in any number of workers.
`networks` holds the torch half, which is loaded once for each device.
"""

from collections.abc import Callable, Sequence

import numpy as np

Sample = tuple[np.ndarray, ...]  # a network's arguments for one picture
Network = Callable[[Sequence[Sample]], list[np.ndarray]]  # one answer a sample, here or from a server
