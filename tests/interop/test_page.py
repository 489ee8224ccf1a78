import doctest
from pathlib import Path

import jax

PAGE = Path(__file__).parents[2] / "docs" / "interop.md"


def test_the_examples_of_the_manual():
    jax.config.update("jax_enable_x64", False)
    failed, attempted = doctest.testfile(str(PAGE), module_relative=False)
    assert attempted and not failed
