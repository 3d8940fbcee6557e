r"""
Invariant sets
==============

A stable loop :math:`x^+ = Ax + w` is shaken by a bounded disturbance. Where does the state end up, and
from where does it never break its constraints? Both answers are *invariant* sets, with
:math:`AS \oplus W \subseteq S`: the smallest one and the largest one.
"""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import zonodl as zd
from zonodl import control

# %%
# Where the state ends up
# -----------------------
# The minimal set is the sum :math:`W \oplus AW \oplus A^2 W \oplus \dots`. A partial sum is too small to be
# invariant. But once :math:`A^s W \subseteq \alpha W`, the first :math:`s` terms divided by
# :math:`1 - \alpha` are. This is the example of Rakovic, Kerrigan, Kouramas and Mayne (2005).

A, W = np.array([[-0.17, -0.03], [-1.17, -0.03]]), zd.Box([-1, -1], [1, 1])
minimal = control.minimal_rpi(A, W, eps=5e-5)
print(f"s = {minimal.s}, alpha = {minimal.alpha:.2e}")
print("partial sum:", control.is_invariant(A, minimal.inner, W))

# %%
# No entry of :math:`-A` is negative, so the series of half-widths is geometric, and sums to
# :math:`(I + A)^{-1} \mathbf 1 = (100, 200) / 77`.

np.testing.assert_allclose(minimal.set.support(np.eye(2)), np.array([100, 200]) / 77, atol=5e-5)
assert control.is_invariant(A, minimal.set, W)

# %%
# Where the constraints hold for ever
# -----------------------------------
# For a lightly damped loop, the maximal set collects the constraints of all future steps. An invariant
# zonotope is smaller, but it is one convex program: with fixed generator directions, invariance is linear
# in the scales.

angle = 0.5
A = 0.9 * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
X, W = zd.Box([-3, -2], [3, 2]), zd.Box([-0.05, -0.05], [0.05, 0.05])
maximal = control.maximal_invariant(A, X, W).set

turns = np.pi * np.arange(12) / 12
Z = zd.ZonotopeVariable([np.cos(turns), np.sin(turns)])
problem = zd.Problem(cp.Maximize(zd.volume_root(Z)), [*zd.subset(A @ Z + W, Z), *zd.subset(Z, X)])
problem.solve()
print(f"The zonotope holds {Z.value.volume() / maximal.volume():.1%} of the maximal set.")
assert 1.000001 * maximal >= Z.value

# %%
# :func:`~zonodl.control.invariant_zonotope` builds that program and chooses the directions, and
# :func:`~zonodl.control.low_order_rpi` is its mirror image: a small invariant set with few generators.

minimal, low_order = control.minimal_rpi(A, W).set, control.low_order_rpi(A, W, order=3).set
print(f"{minimal.n_generators} generators against {low_order.n_generators}")

fig, ax = plt.subplots(layout="constrained")
X.plot(ax=ax, color="black", fill=False, label="constraints")
maximal.plot(ax=ax, color="C0", alpha=0.25, label="maximal invariant set")
Z.value.plot(ax=ax, color="C1", fill=False, label="largest invariant zonotope")
low_order.plot(ax=ax, color="C3", fill=False, label="invariant, order 3")
minimal.plot(ax=ax, color="C2", alpha=0.5, label="minimal invariant set")
ax.set(xlabel="$x_1$", ylabel="$x_2$", aspect="equal")
fig.legend(loc="outside lower center", ncols=2)

# %%
# With a controller
# -----------------
# A set is *control invariant* if some admissible input keeps each state in it. For this example of
# Borrelli, Bemporad and Morari, the usual iteration never ends, and none of its iterates is invariant. Its
# limit is :math:`|x_2| \le 4`, :math:`|x_1 - 1.5 x_2| \le 4`, of area 64. The result lies just inside.

A, B, U = [[1.5, 0], [1, -1.5]], [[1], [0]], zd.Box([-5], [5])
result = control.maximal_control_invariant(A, B, zd.Box([-10, -10], [10, 10]), U)
np.testing.assert_allclose(result.set.volume(), 64, rtol=1e-5)
assert control.is_invariant(A, result.set, B=B, U=U)

# %%
# A few zonotopes in place of many generators
# -------------------------------------------
# Where invariance is not needed, three zonotopes of order 2 bracket the minimal set of the damped loop.

A = 0.9 * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
bracket = control.approximate_mrpi(A, W, count=3, order=2, effort=0.3)
fig, ax = plt.subplots(layout="constrained")
bracket.plot(ax).legend(loc="upper left", bbox_to_anchor=(1, 1))
ax.set(aspect="equal", title=f"Volume error: -{bracket.inner_error:.1%} and +{bracket.outer_error:.1%}")
plt.show()
