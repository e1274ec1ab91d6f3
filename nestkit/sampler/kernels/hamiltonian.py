"""Hamiltonian Monte Carlo for densities N(u; 0, I) exp(beta r(u)), written once for numpy and JAX.

The integrator follows the normal factor exactly, as a rotation, and applies the force of r as an
impulse (Shahbaba et al. 2014). The step size then depends on r alone, not on the dimension.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

type Array = Any


class Particles(NamedTuple):
    """Rows of positions `u`, with r and its gradient; and their latent points, with ln L."""

    u: Array
    log_ratio: Array
    force: Array
    z: Array
    log_l: Array
    log_l_gradient: Array


class Trajectory(NamedTuple):
    """One transition's settings and random numbers. `log_uniforms` of -inf force acceptance."""

    beta: float
    mass: Array  # diagonal
    step_count: int
    step_sizes: Array  # one for each particle
    noise: Array
    log_uniforms: Array


class Transition(NamedTuple):
    """`alignment` is the cosine between displacement and final velocity: zero at a U-turn.

    `acceptance` is NaN where a trajectory ended outside the support.
    """

    particles: Particles
    acceptance: Array
    alignment: Array


def run_loop(start: int, stop: int, body: Callable[[int, Any], Any], state: Any) -> Any:
    """The numpy counterpart of `jax.lax.fori_loop`."""
    for index in range(start, stop):
        state = body(index, state)
    return state


def move_particles(
    evaluate: Callable[[Array], Particles],
    start: Particles,
    trajectory: Trajectory,
    loop: Callable[..., Any] = run_loop,
) -> Transition:
    xp, beta = start.u.__array_namespace__(), trajectory.beta
    frequency = trajectory.mass**-0.5
    # Momenta are in units of their standard deviation. The Cayley form is an exact rotation.
    half_angle = 0.5 * trajectory.step_sizes[:, None] * frequency
    sine = 2 * half_angle / (1 + half_angle**2)
    cosine = 1 - half_angle * sine
    impulse = beta * half_angle

    def take_step(_: int, state: tuple[Particles, Array]) -> tuple[Particles, Array]:
        particles, momentum = state
        momentum = momentum + impulse * particles.force
        moved = evaluate(cosine * particles.u + sine * momentum)
        return moved, cosine * momentum - sine * particles.u + impulse * moved.force

    def compute_energy(particles: Particles, momentum: Array) -> Array:
        return 0.5 * (particles.u**2 + momentum**2).sum(1) - beta * particles.log_ratio

    end, momentum = loop(0, trajectory.step_count, take_step, (start, trajectory.noise))
    log_acceptance = compute_energy(start, trajectory.noise) - compute_energy(end, momentum)
    log_acceptance = xp.where(xp.isnan(log_acceptance), -xp.inf, xp.minimum(log_acceptance, 0))
    is_accepted = trajectory.log_uniforms <= log_acceptance
    displacement, velocity = end.u - start.u, momentum * frequency
    norms = xp.sqrt((displacement**2).sum(1) * (velocity**2).sum(1))
    selected = (
        xp.where(is_accepted[:, None] if new.ndim > 1 else is_accepted, new, old)
        for new, old in zip(end, start)
    )
    alignment = (displacement * velocity).sum(1) / norms
    acceptance = xp.where(end.log_ratio > -xp.inf, xp.exp(log_acceptance), xp.nan)
    return Transition(Particles(*selected), acceptance, alignment)
