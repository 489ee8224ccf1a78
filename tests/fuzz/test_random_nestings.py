import pytest
from random_nestings import check


@pytest.mark.parametrize("seed", range(6))
def test_recursions_and_inner_derivatives_agree(seed, use_form):
    check(seed, use_form, ["static"])
