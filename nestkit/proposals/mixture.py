"""A Gaussian mixture with heavy tails."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import gammaln, ndtri

from ..numerics.weights import LOG_2PI

TAIL_WEIGHT = 0.08  # also the loss of efficiency on a Gaussian target
EXTRA_TAIL_WEIGHT = 0.35  # divided by ndim: in low dimensions a tail costs little
INFLATION = 0.1  # divided by sqrt(ndim), so that the loss is the same in any dimension
BLOCK_SIZE = 2**16  # array elements at a time, to stay in the CPU cache
MIN_BLOCK_ROWS = 128  # numpy's loops are slow on shorter rows
GATHER_SIZE = 4096  # matrix elements that take as long to copy as one turn of a Python loop
MIN_VARIANCE = 1e-6  # whitened; keeps a component of identical points invertible
MIN_EXPONENT = -80  # exp is slow where it underflows, also in float32
MAX_FORM_CONDITION = 1e10  # an expanded quadratic form then keeps five digits


@dataclass(frozen=True, eq=False)
class Mixture:
    """Component k is `means[k] + factors[k] @ normal`, with lower triangular factors.

    It is fitted as such, but in draws and in the density each component gives `tail_weight` of its
    mass to Student's t with two degrees of freedom, which bounds importance weights. Covariances
    are formed only in whitened coordinates, so axis ratios of 1e12 survive.

    On a `periodic` axis of period 1, a component reaches half a period to each side of its mean.
    Draws beyond that get the coordinate 0, which the caller must give zero weight.
    """

    weights: np.ndarray
    means: np.ndarray
    factors: np.ndarray
    tail_weight: float = TAIL_WEIGHT
    periodic: tuple[int, ...] = ()

    @classmethod
    def create_standard_normal(cls, ndim: int) -> Mixture:
        return cls(np.ones(1), np.zeros((1, ndim)), np.eye(ndim)[None])

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, indices: np.ndarray | slice) -> Mixture:
        return self._rebuild(self.weights[indices], self.means[indices], self.factors[indices])

    def _rebuild(self, weights: np.ndarray, means: np.ndarray, factors: np.ndarray) -> Mixture:
        return Mixture(weights, means, factors, periodic=self.periodic)

    @property
    def ndim(self) -> int:
        return self.means.shape[1]

    @cached_property
    def inverse_factors(self) -> np.ndarray:
        return np.linalg.inv(self.factors)

    @cached_property
    def log_coefficients(self) -> np.ndarray:
        """ln of each component's weight times its density at its mean, as a column."""
        log_determinants = np.log(self.factors.diagonal(0, 1, 2)).sum(1)
        return (np.log(self.weights) - log_determinants - 0.5 * self.ndim * LOG_2PI)[:, None]

    def compute_offsets(self, z: np.ndarray, components: np.ndarray | int) -> np.ndarray:
        """Return each point minus the mean of its component, the short way on periodic axes."""
        offsets = z - self.means[components]
        if axes := list(self.periodic):
            offsets[:, axes] -= np.rint(offsets[:, axes])
        return offsets

    def whiten(self, z: np.ndarray) -> np.ndarray:
        """Whiten every point by every component, as (components, ndim, points)."""
        y = (self.inverse_factors.reshape(-1, self.ndim) @ z.T).reshape(*self.means.shape, len(z))
        y -= self.inverse_factors @ self.means[:, :, None]
        if axes := list(self.periodic):
            y -= self.inverse_factors[:, :, axes] @ np.rint(
                z[:, axes].T - self.means[:, axes, None]
            )
        return y

    @cached_property
    def _quadratic_forms(self) -> np.ndarray | None:
        """Each distance as a polynomial in z - means[0], if that is accurate and saves time."""
        offsets, inverse = self.means - self.means[0], self.inverse_factors
        if self.periodic or len(self) < 4 + self.ndim:
            return None
        if ((inverse**2).sum((1, 2)) * (offsets**2).sum(1)).max() > MAX_FORM_CONDITION:
            return None
        affine = np.concatenate([inverse, -inverse @ offsets[:, :, None]], 2)
        return (affine.mT @ affine).reshape(len(self), -1)

    def iterate_distances(self, z: np.ndarray) -> Iterator[np.ndarray]:
        """Yield squared Mahalanobis distances, as (components, points), for blocks of rows."""
        forms = self._quadratic_forms
        size = max(
            MIN_BLOCK_ROWS, BLOCK_SIZE // (self.means.size if forms is None else max(forms.shape))
        )
        for block in (z[start : start + size] for start in range(0, len(z) or 1, size)):
            if forms is None:
                yield sum_squares(self.whiten(block))
            else:
                padded = np.vstack([(block - self.means[0]).T, np.ones(len(block))])
                yield np.abs(forms @ (padded[:, None] * padded).reshape(forms.shape[1], -1))

    def compute_distances(self, z: np.ndarray) -> np.ndarray:
        return np.concatenate([*self.iterate_distances(z)], 1)

    def iterate_log_components(self, z: np.ndarray) -> Iterator[np.ndarray]:
        for terms in self.iterate_distances(z):
            terms *= -0.5
            terms += self.log_coefficients
            yield terms

    def find_components(self, z: np.ndarray) -> np.ndarray:
        """Return the most probable component of each point."""
        if len(self) == 1:
            return np.zeros(len(z), int)
        return np.concatenate([terms.argmax(0) for terms in self.iterate_log_components(z)])

    def compute_log_components(self, z: np.ndarray) -> np.ndarray:
        """Return ln of each component's Gaussian term, as (components, points)."""
        return self.log_coefficients - 0.5 * self.compute_distances(z)

    def compute_log_density(self, z: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [
                sum_components(self.log_coefficients, distances, self.ndim, self.tail_weight)
                for distances in self.iterate_distances(z)
            ]
        )

    def map_uniforms(self, uniforms: np.ndarray) -> np.ndarray:
        """The first column selects the component, and the last the tail."""
        labels = np.searchsorted(np.cumsum(self.weights[:-1]), uniforms[:, 0])
        normals = self._add_tails(ndtri(uniforms[:, 1:-1]), uniforms[:, -1])
        offsets = multiply_by_label(self.factors, labels, normals)
        z = self.means[labels] + offsets
        if axes := list(self.periodic):
            z[:, axes] = np.where(np.abs(offsets[:, axes]) < 0.5, z[:, axes] % 1, 0)
        return z

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return draws ordered by component, ignoring `periodic`."""
        z = self._add_tails(rng.standard_normal((count, self.ndim)), rng.random(count))
        ends = np.cumsum(rng.multinomial(count, self.weights / self.weights.sum())).tolist()
        for start, end, mean, factor in zip([0, *ends], ends, self.means, self.factors):
            z[start:end] = z[start:end] @ factor.T + mean
        return z

    def _add_tails(self, normals: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(uniforms < self.tail_weight)
        normals[rows] /= np.sqrt(1e-16 - np.log1p(-uniforms[rows, None] / self.tail_weight))
        return normals

    def widen(self, factor: float) -> Mixture:
        return self._rebuild(self.weights, self.means, self.factors * factor)

    def inflate(self) -> Mixture:
        """Return the importance proposal for this fit: too wide is safer than too narrow."""
        tail_weight = TAIL_WEIGHT + EXTRA_TAIL_WEIGHT / self.ndim
        return replace(self.widen(1 + INFLATION / np.sqrt(self.ndim)), tail_weight=tail_weight)

    def blend(self, other: Mixture, other_weight: float) -> Mixture:
        return self._rebuild(
            np.concatenate([(1 - other_weight) * self.weights, other_weight * other.weights]),
            np.concatenate([self.means, other.means]),
            np.concatenate([self.factors, other.factors]),
        )

    def refit(self, y: np.ndarray, weights: np.ndarray, prior_count: float) -> Mixture:
        """Take the M step of EM, for whitened points `y` with `weights` (components, points).

        Each covariance shrinks to its current shape, not size, as if by `prior_count` points.
        """
        totals = weights.sum(1)
        weighted = y * (weights / totals[:, None])[:, None]
        return self.match_moments(
            totals, weighted.sum(2, keepdims=True), weighted @ y.mT, prior_count
        )

    def match_moments(
        self, totals: np.ndarray, shifts: np.ndarray, products: np.ndarray, prior_count: float
    ) -> Mixture:
        """As `refit`, from each component's total weight and its whitened E[y] and E[y yᵀ]."""
        covariances = products - shifts * shifts.mT
        variances = np.maximum(covariances.trace(0, 1, 2) / self.ndim, MIN_VARIANCE)
        shrinkage = prior_count / (totals + prior_count)
        covariances *= (1 - shrinkage)[:, None, None]
        covariances += (shrinkage * variances)[:, None, None] * np.eye(self.ndim)
        return self._rebuild(
            totals / totals.sum(),
            self.means + (self.factors @ shifts)[:, :, 0],
            self.factors @ np.linalg.cholesky(covariances),
        )


def compute_typical_distance(ndim: int, sigmas: float) -> float:
    """Return the mean of a chi-squared variable plus `sigmas` standard deviations."""
    return ndim + sigmas * np.sqrt(2 * ndim)


def multiply_by_label(matrices: np.ndarray, labels: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return `matrices[labels[i]] @ x[i]` for each row."""
    if len(matrices) == 1:
        return x @ matrices[0].T
    if x.size * x.shape[1] < GATHER_SIZE * len(matrices):
        return np.einsum("nij,nj->ni", matrices[labels], x)
    order, products = np.argsort(labels), np.empty_like(x)
    present, starts = np.unique(labels[order], return_index=True)
    for label, rows in zip(present, np.split(order, starts[1:])):
        products[rows] = x[rows] @ matrices[label].T
    return products


def sum_squares(y: np.ndarray) -> np.ndarray:
    return np.einsum("kdn,kdn->kn", y, y)


def sum_components(
    log_coefficients: np.ndarray, distances: np.ndarray, ndim: int, tail_weight: float = TAIL_WEIGHT
) -> np.ndarray:
    """Return the ln density, tails included, from squared Mahalanobis distances."""
    # float32 halves the time of the transcendental functions, and keeps five digits.
    power, offset = ndim / 2 + 1, log_coefficients.max()
    half = np.minimum(distances, 1e36).astype(np.float32)
    half *= 0.5
    tails = np.log(1 + half)
    tails *= -power
    tails += (log_coefficients - offset + np.log(tail_weight) + gammaln(power)).astype(np.float32)
    cores = (log_coefficients - offset + np.log1p(-tail_weight)).astype(np.float32) - half
    shift, total = tails.max(0), np.zeros(half.shape[1])  # no core is far above its tail
    for terms in (cores, tails):
        terms -= shift
        total += np.exp(np.clip(terms, MIN_EXPONENT, -MIN_EXPONENT, out=terms), out=terms).sum(0)
    return offset + (shift + np.log(total))


def compute_responsibilities(log_components: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ln of the sum over components, and each component's fraction of it."""
    if len(log_components) == 1:
        return log_components[0], np.ones_like(log_components)
    shift = log_components.max(0)
    terms = np.exp(np.maximum(log_components - shift, MIN_EXPONENT))
    total = terms.sum(0)
    terms /= total
    return shift + np.log(total), terms
