import numpy as np
import pytest
from scipy import stats

from nestkit.numerics.points import Points
from nestkit.results.record import Record
from nestkit.sampler import diagnostics


def build_record(log_l, birth):
    empty = np.empty((len(log_l), 0))
    return Record(Points(empty, empty, np.array(log_l, float), np.array(birth, float)).sorted())


def simulate_exact_run(rng, live=8, removed=4, steps=40, volume_fraction=1.0):
    """L = exp(-X / 0.001) on volumes X that are uniform in `volume_fraction` of the contour."""
    volumes, births = rng.random(live), np.full(live, -np.inf)
    for step in range(1, steps + 1):
        edge = np.sort(volumes)[-step * removed]
        volumes = np.append(volumes, volume_fraction * edge * rng.random(removed))
        births = np.append(births, np.full(removed, -edge / 0.001))
    return build_record(-volumes / 0.001, births)


def test_live_counts_and_volumes_by_hand():
    record = build_record([1, 2, 3, 4, 5], [-np.inf] * 3 + [2, 2])
    np.testing.assert_array_equal(record.live_counts, [3, 2, 3, 2, 1])
    np.testing.assert_allclose(record.log_volumes, -np.cumsum([1 / 3, 1 / 2, 1 / 3, 1 / 2, 1]))


@pytest.mark.parametrize("n", [1, 2, 50])
def test_the_shells_of_a_flat_likelihood_sum_to_one(n):
    record = build_record([-7] * n, [-np.inf] * n)
    assert record.log_z == pytest.approx(-7, abs=1e-12)
    assert record.log_z_error == pytest.approx(0, abs=1e-12)


def test_few_live_points_give_no_bias_and_a_true_error():
    """One live point too many or too few would move the mean by 0.3, which is 12 of its errors."""
    rng = np.random.default_rng(1)
    records = [simulate_exact_run(rng, live=32, removed=16, steps=24) for _ in range(500)]
    errors = np.array([record.log_z for record in records]) - np.log(0.001)
    assert abs(errors.mean()) < 4 * errors.std() / np.sqrt(len(errors))
    assert np.mean([r.log_z_error for r in records]) == pytest.approx(errors.std(), rel=0.15)


def test_insertion_ranks_detect_nonuniform_draws():
    rng = np.random.default_rng(1)
    uniform, biased = (
        simulate_exact_run(rng, 128, 64, volume_fraction=volume_fraction)
        for volume_fraction in (1.0, 0.85)
    )
    assert stats.kstest(uniform.insertion_ranks, "uniform").pvalue > 1e-3
    assert diagnostics.check_insertion_ranks(uniform) is None
    assert "insertion-rank" in diagnostics.check_insertion_ranks(biased)
