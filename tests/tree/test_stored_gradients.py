"""Gradients that a release pickled open in every later one."""

import pickle
from pathlib import Path

from numpy.testing import assert_array_equal

from pullback import tree_map


def test_format_1():
    """Commit 0580255 wrote the file: the gradient of a dataclass that holds a list of objects."""
    gradient = pickle.loads(Path(__file__).with_name("format_1.pickle").read_bytes())
    for each in (gradient, pickle.loads(pickle.dumps(gradient))):
        assert repr(each) == "Model(layers=[Layer(w=array([3., 6.]), b=15.0, name=None)], scale=2.5)"
    assert_array_equal(tree_map(lambda leaf: 2 * leaf, gradient).layers[0].w, [6.0, 12.0])
