"""Keep secrets and blobs out of records."""

from loopsight.masking.masker import CUT, Mask, Masker
from loopsight.masking.secrets import MASK, blob

__all__ = ["CUT", "MASK", "Mask", "Masker", "blob"]
