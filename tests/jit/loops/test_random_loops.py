import pytest
from loop_programs import case, check


@pytest.mark.parametrize("seed", range(8))
def test_a_random_program_agrees_with_unrolled_python(seed):
    check(*case(seed))
