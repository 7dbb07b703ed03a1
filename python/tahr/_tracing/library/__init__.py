"""The rarer functions of keras.ops, each put together from the ops that a tape has.

Their arguments are the back end's. Importing this package adds them to OPS.
"""

from . import bits, draws, images, indexing, linalg, numbers, sequences, statistics

__all__ = ["bits", "draws", "images", "indexing", "linalg", "numbers", "sequences", "statistics"]
