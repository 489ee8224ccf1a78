"""Functions that generated code and rules call."""

from pullback.support.indexing import is_basic_index, scatter_add, take_overwritten
from pullback.support.shapes import spread, unbroadcast, unreduce
from pullback.support.snapshots import keep

__all__ = ["is_basic_index", "keep", "scatter_add", "spread", "take_overwritten", "unbroadcast", "unreduce"]
