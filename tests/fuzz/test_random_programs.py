import pytest
import random_arrays
import random_structures
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from random_programs import check, check_higher

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SEEDED = {"derandomize": True, "deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}


@settings(max_examples=120, **SEEDED)
@given(seed=st.integers(0, 2**32))
def test_static_and_dynamic_forms_agree(seed, use_form):
    check(seed, use_form, ["dynamic", "static"])


@settings(max_examples=20, **SEEDED)
@given(seed=st.integers(0, 2**32))
def test_compiled_and_dynamic_forms_agree(seed, use_form):
    check(seed, use_form, ["dynamic", "compiled"])


@settings(max_examples=15, **SEEDED)
@given(seed=st.integers(0, 2**32))
def test_forward_mode_and_second_derivatives(seed, use_form):
    check_higher(seed, use_form, ["dynamic", "static"])


@settings(max_examples=3, **SEEDED)
@given(seed=st.integers(0, 2**32))
def test_compiled_forward_mode_and_second_derivatives(seed, use_form):
    check_higher(seed, use_form, ["compiled"])


@pytest.mark.parametrize("seed", [1, 2])
def test_changing_arrays_agree(seed, use_form):
    check(seed, use_form, ["static", "compiled"], random_arrays.make_case)


@settings(max_examples=6, **SEEDED)
@given(seed=st.integers(0, 2**32))
def test_structures_agree(seed, use_form):
    check(seed, use_form, ["dynamic", "static", *(["compiled"] if seed % 4 == 0 else [])], random_structures.make_case)
