"""Hamiltonian transitions of a batch of particles: compiled for a JAX program, else in numpy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...model.determinism import SENTINEL_THRESHOLD
from ...model.gradient import differentiate_numerically
from ...numerics.points import LOG_ZERO
from ..kernels.hamiltonian import Particles, Trajectory, Transition, move_particles, run_loop
from ..protocol import StepContext
from .transport import Cells, TemperedDensity, Transport, evaluate_particles

TARGET_ACCEPTANCE = 0.8
MIN_ACCEPTANCE = 0.3  # below it the trajectories say little about the density, and are halved
TARGET_ALIGNMENT = 0.65  # cos(t / 2) in a normal density, so just over a quarter of a period
MAX_STEP_SIZE = 2.0  # a quarter of a period, if the force vanishes
MAX_STEP_COUNT = 48
SHORT_STEP_FRACTION, SHORT_STEP_RANGE = 0.1, 20.0  # these moves enter and leave narrow necks
MIN_COMPILED_CALLS = 1_000_000  # on a CPU, fewer do not repay compiling the whole transition
MIN_LATENT_BOUND, LATENT_BOUND_GROWTH = 7.0, 1.5


@dataclass(frozen=True)
class HamiltonianTuning:
    step_size: float = 0.5
    duration: float = 1.5

    @property
    def step_count(self) -> int:
        return int(np.clip(round(self.duration / self.step_size), 1, MAX_STEP_COUNT))

    def adapt(self, transition: Transition) -> HamiltonianTuning:
        # Shorter steps would not avoid a boundary, so it counts only if most trajectories cross it.
        acceptances = np.asarray(transition.acceptance)
        is_inside = ~np.isnan(acceptances)
        alive_count = np.count_nonzero(np.asarray(transition.particles.log_ratio) > -np.inf)
        acceptances = acceptances[is_inside]
        acceptance = acceptances.sum() / max(len(acceptances), alive_count / 2, 1)
        step_size = min(self.step_size * np.exp(acceptance - TARGET_ACCEPTANCE), MAX_STEP_SIZE)
        duration = self.duration
        if acceptance > MIN_ACCEPTANCE:
            alignments = np.nan_to_num(np.asarray(transition.alignment)[is_inside])
            duration *= np.exp(np.average(alignments, weights=acceptances) - TARGET_ALIGNMENT)
        else:
            step_size, duration = step_size / 2, duration / 2
        duration = np.clip(duration, step_size, MAX_STEP_COUNT * step_size)
        return HamiltonianTuning(float(step_size), float(duration))


def estimate_mass(particles: Particles) -> np.ndarray:
    """The variance of the score, through a low moment that a few huge scores do not decide."""
    roots = np.sqrt(np.abs(np.asarray(particles.force) - np.asarray(particles.u)))
    return np.maximum((np.nan_to_num(roots).mean(0) / 0.822) ** 4, 1)  # 0.822 for N(0, 1)


def compute_latent_bounds(z: np.ndarray) -> np.ndarray:
    """Bounds on |z| around the chains. A diverging trajectory must not overflow a user's code."""
    return np.maximum(LATENT_BOUND_GROWTH * np.abs(z).max(0), MIN_LATENT_BOUND)


def run_transition(
    evaluate_gradient: Callable[[Any], tuple[Any, Any]],
    loop: Callable[..., Any],
    density: TemperedDensity,
    particles: Particles,
    trajectory: Trajectory,
) -> Transition:
    evaluate = partial(evaluate_particles, evaluate_gradient, density)
    return move_particles(evaluate, particles, trajectory, loop)


class Mover:
    """Moves one batch of particles between the base of `transport` and the prior times L^power.

    `chains` are typical latent points, and `call_count` is the planned number of evaluations.
    """

    def __init__(
        self,
        context: StepContext,
        transport: Transport,
        chains: np.ndarray,
        power: float = 1.0,
        tilt: float = 0.0,
        call_count: int = 0,
    ) -> None:
        self.context, self.transport, self.call_count = context, transport, call_count
        self.bounds, self.program = compute_latent_bounds(chains), context.model.as_program()
        tilts = np.full(transport.hyperparameter_count, tilt)
        self.density = TemperedDensity(
            transport.coefficients,
            transport.axes,
            transport.log_determinant,
            power,
            transport.skew,
            tilts,
            None,
        )

    def start_at(self, z: np.ndarray) -> Particles:
        partition = self.transport.partition
        return self.start_from(
            self.transport.invert_points(z), partition and partition.locate_points(z)
        )

    def start_from_base(self, count: int) -> Particles:
        partition, rng = self.transport.partition, self.context.rng
        u = rng.standard_normal((count, self.context.model.ndim))
        return self.start_from(u, partition and partition.draw_memberships(count, rng))

    def start_from(self, u: np.ndarray, memberships: Any = None) -> Particles:
        density, program = self.density, self.program
        if partition := self.transport.partition:
            by_cell = (partition.offsets, partition.signs, partition.log_probabilities)
            by_particle = (memberships @ values for values in by_cell)
            cells = Cells(partition.directions, partition.thresholds, *by_particle)
            density = density._replace(cells=cells)
        self.kernel: Callable[..., Transition]
        if program and (program.is_on_accelerator or self.call_count > MIN_COMPILED_CALLS):
            self.kernel = program.compile_kernel(run_transition, density)
        else:
            self.kernel = partial(run_transition, self._evaluate_gradient, run_loop, density)
        # A transition of length zero evaluates u, which spares a second compilation.
        zeros, column = np.zeros_like(u), np.zeros(len(u))
        trajectory = Trajectory(1.0, np.ones(u.shape[1]), 1, column, zeros, column - np.inf)
        return self._run(Particles(u, column, zeros, zeros, column, zeros), trajectory).particles

    def _evaluate_gradient(self, unbounded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.program:
            return self.program.evaluate_program(unbounded)[2:]
        model, target = self.context.model, self.context.target
        z = np.clip(np.nan_to_num(unbounded), -self.bounds, self.bounds)
        log_l = target(z).log_l
        is_allowed = log_l > SENTINEL_THRESHOLD
        # The user's gradient is never asked for where the likelihood is zero.
        allowed = z[np.where(is_allowed, np.arange(len(z)), is_allowed.argmax())]
        if not is_allowed.any():
            gradient = np.zeros_like(z)
        elif model.gradient is None:
            gradient = differentiate_numerically(lambda rows: target(rows).log_l, allowed)
        else:
            gradient = model.compute_gradient(allowed)
        is_smooth = is_allowed[:, None] & (z == unbounded) & (np.abs(gradient) < -LOG_ZERO / 2)
        return np.where(is_allowed, log_l, -np.inf), np.where(is_smooth, gradient, 0)

    def _run(self, particles: Particles, trajectory: Trajectory) -> Transition:
        if self.program:
            self.context.target.charge_calls(len(particles.u) * trajectory.step_count)
        with np.errstate(all="ignore"):
            return self.kernel(particles, trajectory)

    def move(
        self, particles: Particles, beta: float, mass: np.ndarray, tuning: HamiltonianTuning
    ) -> Transition:
        """`mass` is for beta = 1."""
        rng, count = self.context.rng, len(particles.u)
        step_sizes = tuning.step_size * rng.uniform(0.7, 1.3, count)  # against periodic orbits
        shortening = np.maximum(1 - rng.random(count) / SHORT_STEP_FRACTION, 0)
        trajectory = Trajectory(
            float(beta),
            1 + beta * (mass - 1),
            tuning.step_count,
            step_sizes * SHORT_STEP_RANGE**-shortening,
            rng.standard_normal(particles.u.shape),
            -rng.standard_exponential(count),
        )
        return self._run(particles, trajectory)
