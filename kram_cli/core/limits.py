"""The stated limits. Input past one is refused before any work is done on it."""

MAX_WIDTH = 16_384
"""Coordinates in a row that kram will read."""

MAX_FIT_WIDTH = 8_192
"""Coordinates in a row that `fit` and `audit` take: both decompose a width x width matrix."""

MAX_CLASSES = 2_000
"""Classes in a categorical concept."""

MAX_COORDINATES = 1_024
"""Coordinates in a vector-valued concept."""

MAX_ROWS = 10_000_000_000
"""Rows that one NumPy or HDF5 array may claim."""

MAX_ROW_BYTES = 64 << 20
"""Bytes in one row of a NumPy or HDF5 array."""

MAX_NEIGHBOURS = 100_000
"""The largest k that `align` takes."""

FEWEST_IN_A_CELL = 20
"""Distinct training rows whose mean is a cell's centre, so that the output never shows one."""

MAX_SUBGROUPS = 100
"""Values of one `--by` column, each of which is an audit of its own."""

MAX_CELLS = 4_096
"""Cells of the certified method."""

MAX_QUERIES = 100_000
"""Rows in a file of queries."""

MAX_KNOWN = 5_000
"""Rows that the attacker of a risk knows. Its time grows with their cube."""

MAX_VOCABULARY = 5_000
"""The commonest words of the known rows, among which the attacker guesses."""

MAX_WATCHED = 2_000
"""Words in a list to watch."""
