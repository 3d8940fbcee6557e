import cvxpy as cp
import pytest

import zonodl as zd
from zonodl.solvers import flatten_constraints, own_constraints

x = cp.Variable(2)
LOW, HIGH = x >= 0, x <= 1


def test_lists_of_any_depth_are_flattened_in_order():
    assert [each.id for each in flatten_constraints([[LOW], (iter([HIGH]), [])])] == [LOW.id, HIGH.id]
    assert [each.id for each in own_constraints(lambda _: LOW, x)] == [LOW.id]


@pytest.mark.parametrize("mistake", [True, "x >= 0", x, None, x[0] + 1])
def test_what_is_no_constraint_is_named(mistake):
    with pytest.raises(TypeError, match="Expected a CVXPY constraint"):
        zd.Problem(cp.Minimize(0), [LOW, mistake])


def test_the_option_must_be_a_function_that_gives_convex_constraints():
    with pytest.raises(TypeError, match="give a function"):
        own_constraints([LOW], x)
    with pytest.raises(ValueError, match="not DCP"):
        own_constraints(lambda v: [cp.norm(v) >= 1], x)
