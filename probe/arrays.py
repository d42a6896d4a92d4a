"""Names for the kinds of array that pass between the packages."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Float32 = NDArray[np.float32]  # what a network gives
Float64 = NDArray[np.float64]  # what statistics are computed in
AnyFloat = NDArray[np.floating]
Ints = NDArray[np.int64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Arrays = dict[str, NDArray[Any]]
