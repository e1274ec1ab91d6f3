import dataclasses
import io
import subprocess
import sys

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import nestkit as nk
from nestkit.results.posterior import Posterior

mpl.use("agg")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

MARKUP_NAME = r"_$\x$<b>"  # hidden from a legend, and no valid formula
RNG = np.random.default_rng(1)
NORMAL = RNG.standard_normal((2, 4000))


@pytest.fixture(autouse=True)
def check_style_is_unchanged():
    before = dict(mpl.rcParams)
    yield
    plt.close("all")
    assert dict(mpl.rcParams) == before


@pytest.fixture(scope="module")
def run():
    model = nk.Model(
        lambda x: np.where(x[:, 0] > 0.3, -50 * ((x - 0.5) ** 2).sum(1), -np.inf),
        lambda u: u,
        names=[MARKUP_NAME, "b"],
        vectorized=True,
    )
    return nk.sample(model, seed=1)


def build_posterior(log_weights=None, **columns):
    samples = np.column_stack(list(columns.values()))
    log_weights = np.zeros(len(samples)) if log_weights is None else log_weights
    return Posterior(shapes=dict.fromkeys(columns, ()), samples=samples, log_weights=log_weights)


def get_drawn_texts(figure):
    figure.savefig(io.BytesIO(), dpi=30)
    return [text.get_text() for text in figure.findobj(mpl.text.Text) if text.get_visible()]


def find_enclosed_points(ax, x, y):
    """Which points lie within the outer and the inner contour."""
    points = np.column_stack([x, y])
    outer, inner = (
        sum(mpl.path.Path(ring).contains_points(points) for ring in path.to_polygons()) % 2 > 0
        for path in ax.collections[0].get_paths()
    )
    return outer | inner, inner


def build_estimate(log_z, error, **fields):
    return nk.Estimate(log_z=log_z, log_z_error=error, method="given", **fields)


def test_importing_nestkit_loads_no_plotting_or_export_library():
    heavy = "{'matplotlib', 'pandas', 'arviz', 'anesthetic', 'getdist'}"
    code = f"import sys, nestkit; sys.exit(bool({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_corner_plot_follows_the_weights():
    x, y = np.random.default_rng(2).uniform(-6, 6, (2, 40_000))
    figure = nk.plots.corner(build_posterior(-0.5 * (x**2 + y**2), x=x, y=y))
    positions, density = figure.axes[0].lines[0].get_data()
    np.testing.assert_allclose(density, np.exp(-0.5 * positions**2), atol=0.06)
    fractions = [
        is_enclosed.mean() for is_enclosed in find_enclosed_points(figure.axes[1], *NORMAL)
    ]
    np.testing.assert_allclose(fractions, [0.95, 0.68], atol=0.03)


def test_narrow_modes_have_separate_contours():
    centres = np.resize([-10, 0, 10, 10], 4000)
    figure = nk.plots.corner(
        build_posterior(x=centres + 0.1 * NORMAL[0], y=centres + 0.1 * NORMAL[1])
    )
    line = [-10, -5, 0, 5, 10]
    assert find_enclosed_points(figure.axes[1], line, line)[0].tolist() == [
        True,
        False,
        True,
        False,
        True,
    ]


def test_range_includes_a_minor_mode(run):
    is_outlier = np.arange(len(run.samples)) == run.weights.argmax()
    weights = np.where(is_outlier, 0.003, 0.997 * run.weights + 1e-300)
    shifted = dataclasses.replace(
        run,
        samples=run.samples + 50 * is_outlier[:, None],
        log_weights=np.log(weights),
        mode_labels=1 * is_outlier,
    )
    assert nk.plots.corner(shifted).axes[1].get_xlim()[1] > 50


def test_a_density_stays_high_at_the_edge_of_its_prior():
    positions, density = (
        nk.plots.corner(build_posterior(x=abs(NORMAL[0]))).axes[0].lines[0].get_data()
    )
    assert positions[0] > 0
    assert density[0] > 0.95


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        (1e9 + 1e-3 * NORMAL[0], "linear"),
        (1e-22 * NORMAL[0], "linear"),
        (1e30 * NORMAL[0], "linear"),
        (10 ** (5 * NORMAL[0]), "log"),
        (NORMAL[0].round(), "linear"),
        (np.where(NORMAL[0] > 2.9, NORMAL[0], 0), "linear"),
        (np.where(NORMAL[0] > 3, np.inf, NORMAL[0]), "linear"),
        (np.full(4000, 7.0), "linear"),
    ],
)
def test_any_scale_gets_a_range_and_distinct_ticks(values, scale):
    figure = nk.plots.corner(build_posterior(x=values, y=NORMAL[1]), ["x", "y"])
    get_drawn_texts(figure)
    ax = figure.axes[1]
    low, high = ax.get_xlim()
    assert ax.get_xscale() == scale
    assert np.mean((low < values) & (values < high)) > 0.98
    ticks = [text.get_text() for text in ax.get_xticklabels()]
    assert 2 <= len(ticks) == len(set(ticks))
    offset = float("".join(ax.get_xlabel().split()[2:]) or 0)
    np.testing.assert_allclose(offset + np.array(ticks, float), ax.get_xticks(), rtol=1e-14)


def test_overlays_may_differ_in_parameters_and_flag_unreliable_runs(run):
    unreliable = dataclasses.replace(run, warnings=("cut short",))
    results = {
        MARKUP_NAME: run,
        "short": unreliable,
        "other": build_posterior(b=NORMAL[0], c=NORMAL[1]),
    }
    figure = nk.plots.corner(results, truths={"b": 9.0})
    assert len(figure.axes) == 6
    assert figure.axes[2].get_xlim()[1] > 9
    assert get_drawn_texts(figure).count(MARKUP_NAME) == 2
    assert "short (NOT RELIABLE)" in get_drawn_texts(figure)


def test_parameters_are_chosen_by_name_or_element_and_fixed_ones_left_out():
    samples = np.column_stack([*NORMAL, NORMAL.sum(0), np.ones(4000)])
    result = Posterior(shapes={"e": (3,), "n": ()}, samples=samples, log_weights=np.zeros(4000))
    for parameters, expected in ((None, "012"), ("e", "012"), (["e[2]", "e[0]"], "20")):
        labels = [ax.get_xlabel() for ax in nk.plots.marginals(result, parameters).axes]
        assert labels == [f"e[{i}]" for i in expected]


@pytest.mark.parametrize(
    ("plot", "n"), [(nk.plots.corner, 1), (nk.plots.corner, 7), (nk.plots.marginals, 10)]
)
def test_labels_fit_and_do_not_overlap(plot, n):
    names = [f"a_rather_long_parameter_{i}" for i in range(n)]
    figure = plot(build_posterior(**{name: 1e-9 * NORMAL[i % 2] for i, name in enumerate(names)}))
    figure.draw_without_rendering()
    texts = [t for ax in figure.axes for t in (ax.xaxis.label, ax.yaxis.label, ax.title)]
    boxes = [text.get_window_extent() for text in texts if text.get_text()]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)


def test_panels_without_axes_look_the_same(monkeypatch):
    result = build_posterior(a=NORMAL[0], b=10 ** NORMAL[1], c=1e9 + NORMAL.sum(0), d=-NORMAL[0])
    images, axes_counts = [], []
    for limit in (4, 3):
        monkeypatch.setattr("nestkit.plots.posteriors.MAX_PARAMETERS_WITH_AXES", limit)
        figure = nk.plots.corner(result, truths={"b": 2, "c": 1e9})
        figure.canvas.draw()
        images.append(np.array(figure.canvas.buffer_rgba(), int))
        axes_counts.append(len(figure.axes))
    assert axes_counts == [10, 9]
    assert (abs(images[0] - images[1]).max(-1) > 40).sum() < 100


def test_axis_offset_keeps_the_digits_of_a_julian_date():
    date, sd = 2460000.123456, 1e-7
    model = nk.models.HierarchicalNormal([date, date + sd], sd, date, sd)
    figure = nk.plots.shrinkage(model.groups(model.exact(), seed=1))
    figure.draw_without_rendering()
    axis = figure.axes[0].yaxis
    scale, offset = axis.get_offset_text().get_text().replace("−", "-").split("+")
    ticks = [float(label.get_text().replace("−", "-")) for label in axis.get_ticklabels()]
    printed = float(offset) + float(scale) * np.array(ticks)
    np.testing.assert_allclose(printed, axis.get_ticklocs(), rtol=0, atol=0.05 * sd)


def test_only_the_leading_models_get_a_bar():
    ax = nk.plots.probabilities({str(index): (0, 0) for index in range(1000)}).axes[0]
    assert (len(ax.patches), ax.get_xlabel()) == (
        40,
        "probability (960 more models have 0.96 in all)",
    )


def test_the_course_ends_at_the_nested_evidence(run):
    _, weight, evidence = nk.plots.course(run).axes
    log_x, density = weight.lines[0].get_data()
    assert -np.trapezoid(density, log_x) == pytest.approx(1, abs=0.03)
    assert evidence.lines[0].get_ydata()[-1] == pytest.approx(run.nested.log_z)


def test_insertion_ranks_lie_within_their_band(run):
    band, steps = nk.plots.insertion_ranks(run).axes[0].patches
    densities = steps.get_data().values
    assert densities.mean() == pytest.approx(1)
    assert np.mean(abs(densities - 1) < band.get_height() / 2) >= 0.8


def test_probabilities_show_errors_and_warnings():
    results = {
        MARKUP_NAME: (0, 0.2),
        "b": build_estimate(np.log(3), 0, warnings=("x",)),
        "c": (-np.inf, 0),
    }
    figure, ax = plt.subplots()
    assert nk.plots.probabilities(results, ax=ax) is figure
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([0.75, 0.25, 0])
    assert np.ptp(ax.collections[0].get_segments()[0][:, 0]) == pytest.approx(2 * 0.2 * 0.1875)
    assert {MARKUP_NAME, "0.75 ± 0.04\nNOT RELIABLE"} <= set(get_drawn_texts(figure))


def test_an_outlier_does_not_widen_the_cross_check_axis():
    figure = nk.plots.cross_check(
        {
            MARKUP_NAME: build_estimate(-5, 0.01),
            "b": build_estimate(-5.02, 0.02),
            "outlier": build_estimate(-900, 0.1),
            "bound": build_estimate(-np.inf, np.inf, kind="lower bound", warnings=("x",)),
        }
    )
    assert "-900.000 ± 0.100\nDISAGREES" in get_drawn_texts(figure)
    assert 0.06 < figure.axes[0].get_xlim()[1] < 0.1


def test_sensitivity_runs_from_narrow_to_wide():
    models = dict(zip(["null", MARKUP_NAME], nk.models.point_null(2.5, 1, 1).values()))
    report = nk.sensitivity(
        models, widths=[10, 0.1], swaps={MARKUP_NAME: {"mean": stats.norm(2, 1)}}
    )
    figure = nk.plots.sensitivity(report)
    assert get_drawn_texts(figure).count(MARKUP_NAME) == 2
    solid_lines = [line for line in figure.axes[0].lines if line.get_linestyle() == "-"]
    expected = stats.norm.logpdf(2.5, 0, np.hypot(1, [0.1, 1, 10]))
    np.testing.assert_allclose(solid_lines[1].get_ydata(), expected)


def test_shrinkage_keeps_each_name_with_its_group():
    model = nk.models.SeparateBinomial([8, 0, 2], [8, 0, 8])
    figure = nk.plots.shrinkage(model.groups(model.exact(), seed=1), [MARKUP_NAME, "empty", "low"])
    get_drawn_texts(figure)
    assert [text.get_text() for text in figure.axes[0].get_xticklabels()] == [
        "low",
        MARKUP_NAME,
        "empty",
    ]
    np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata(), [0.3, 0.9, 0.5])


def test_averaged_predictions_as_a_curve_and_at_one_point():
    x, y = [1, 2, 3], [1.1, 1.9, 3.2]
    models = {
        k: nk.models.LinearRegression(x, y, cov=v, sd=0.5) for k, v in ((MARKUP_NAME, 1), ("b", 9))
    }
    mixture = nk.average({name: model.exact() for name, model in models.items()}, models)
    curve = mixture.predict([5, 0, 2], seed=1)
    figure = nk.plots.predictions(curve, [5, 0, 2], data=(x, y, 0.5))
    np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata(), np.sort(curve.mean))
    assert f"{MARKUP_NAME} ({mixture.weights[MARKUP_NAME]:.0%})" in get_drawn_texts(figure)
    point = mixture.predict(5, seed=1)
    positions, density = nk.plots.predictions(point).axes[0].lines[0].get_data()
    np.testing.assert_allclose(density, point.density(positions), atol=0.04)


def test_a_predicted_count_is_drawn_as_probabilities():
    coin = nk.models.Binomial(0, 0)
    line = nk.plots.predictions(coin.predict(coin.exact(), 3, seed=1)).axes[0].lines[0]
    np.testing.assert_allclose(line.get_data(), [[0, 1, 2, 3], [0.25] * 4], atol=0.03)


@pytest.mark.parametrize("name", nk.plots.__all__)
def test_the_wrong_kind_of_result_is_refused(name):
    with pytest.raises(nk.NestkitError, match="This plot needs"):
        getattr(nk.plots, name)(build_estimate(0, 1))
    assert not plt.get_fignums()


def test_invalid_requests_are_refused(run):
    constant = nk.sample(nk.Model(lambda p: 0.0, {"a": 1.0}))
    for call, cause in [
        (lambda: nk.plots.corner(run, ["c"]), "'c' is not among"),
        (lambda: nk.plots.corner(run, truths=[1, 2]), "by name"),
        (lambda: nk.plots.corner(run, truths={"b": [1, 2]}), "2 values"),
        (
            lambda: nk.plots.corner(build_posterior(**{f"x{i}": [0, 1] for i in range(41)})),
            "at most",
        ),
        (lambda: nk.plots.corner(run, truths={"b": "x"}), "real numbers"),
        (lambda: nk.plots.corner(build_posterior(x=[0, np.nan]), "x"), "NaN"),
        (lambda: nk.plots.corner(constant), "nothing to draw"),
        (lambda: nk.plots.course(constant), "nothing to draw"),
        (lambda: nk.plots.course(run, axes=plt.gca()), "three"),
    ]:
        with pytest.raises(nk.NestkitError, match=cause):
            call()
