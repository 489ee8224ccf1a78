import pytest
from random_draws import check

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("seed", range(6))
def test_the_forms_take_the_same_draws(seed, use_form):
    check(seed, use_form, ["dynamic", "compiled" if seed < 3 else "static"])
