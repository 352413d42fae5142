"""Swing up a cart-pole with the least effort, by collocation and SciPy's trust-constr."""

import matplotlib.pyplot as plt
from scipy.optimize import Bounds, NonlinearConstraint, minimize

import fastad
import fastad.numpy as np
from fastad.func import sparse_hessian, sparse_jacobian

CART, POLE, LENGTH, GRAVITY = 1.0, 0.3, 0.5, 9.81  # kg, kg, m and m/s^2
DURATION, KNOTS = 2.0, 61
STEP = DURATION / (KNOTS - 1)
TRACK, MOST_FORCE = 1.2, 12.0
# The position, the angle from hanging, and their rates. Each knot also has a force.
START, GOAL = np.zeros(4), np.array([1.0, np.pi, 0, 0])


def rates(state, force):
    _, angle, speed, spin = state.T
    sin, cos = np.sin(angle), np.cos(angle)
    push, mass = force + POLE * LENGTH * sin * spin**2, CART + POLE * sin**2
    of_cart = (push + POLE * GRAVITY * sin * cos) / mass
    of_pole = -(push * cos + (CART + POLE) * GRAVITY * sin) / (LENGTH * mass)
    return np.stack([speed, spin, of_cart, of_pole], -1)


def unpack(z):
    knots = z.reshape(KNOTS, 5)
    return knots[:, :4], knots[:, 4]


def effort(z):
    return np.trapezoid(unpack(z)[1] ** 2, dx=STEP)


def defects(z):
    """Zero if the knots start and end where they should, and Simpson's rule joins them."""
    state, force = unpack(z)
    slope = rates(state, force)
    halfway = (state[:-1] + state[1:]) / 2 + STEP / 8 * (slope[:-1] - slope[1:])
    middle = rates(halfway, (force[:-1] + force[1:]) / 2)
    gaps = state[1:] - state[:-1] - STEP / 6 * (slope[:-1] + 4 * middle + slope[1:])
    return np.concatenate([state[0] - START, gaps.reshape(-1), state[-1] - GOAL])


def plan():
    dynamics = NonlinearConstraint(
        fastad.compile(defects),
        0,
        0,
        jac=fastad.compile(sparse_jacobian(defects)),
        hess=fastad.compile(sparse_hessian(lambda z, multipliers: multipliers @ defects(z))),
    )
    limits = np.tile([TRACK, np.inf, np.inf, np.inf, MOST_FORCE], KNOTS)
    guess = np.linspace(np.r_[START, 0], np.r_[GOAL, 0], KNOTS).reshape(-1)
    return minimize(
        fastad.compile(fastad.value_and_grad(effort)),
        guess,
        method="trust-constr",
        jac=True,
        hess=fastad.compile(sparse_hessian(effort)),
        constraints=dynamics,
        bounds=Bounds(-limits, limits),
        options={"gtol": 1e-6, "sparse_jacobian": True},
    )


def plot(z, path):
    state, force = unpack(z)
    times, (position, angle) = np.linspace(0, DURATION, KNOTS), state.T[:2]
    figure, axes = plt.subplot_mosaic("ss;ft", figsize=(9, 6), layout="constrained")
    tips = position + LENGTH * np.sin(angle), -LENGTH * np.cos(angle)
    axes["s"].plot(*tips, color="0.8")
    for at in range(0, KNOTS, 3):
        colour = plt.cm.viridis(at / KNOTS)
        axes["s"].plot([position[at], tips[0][at]], [0, tips[1][at]], "o-", color=colour)
    axes["s"].set(title="From dark to light", xlabel="m", ylabel="m", aspect="equal")
    axes["f"].plot(times, force)
    axes["f"].set(xlabel="time, s", ylabel="force, N")
    axes["t"].plot(times, position, label="position, m")
    axes["t"].plot(times, angle, label="angle, rad")
    axes["t"].set(xlabel="time, s")
    axes["t"].legend()
    figure.savefig(path)
    plt.close(figure)


if __name__ == "__main__":
    result = plan()
    jacobian = result.jac[0]
    print(f"{result.message} {result.nit} steps took {result.execution_time:.1f} s.")
    print(f"Effort {result.fun:.2f} N^2 s, with defects of at most {result.constr_violation:.0e}.")
    print(f"The Jacobian of shape {jacobian.shape} has {jacobian.nnz} entries.")
    plot(result.x, "cartpole_collocation.png")
    print("Saved the plot to cartpole_collocation.png")
