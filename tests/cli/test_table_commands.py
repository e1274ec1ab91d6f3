import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nestkit as nk

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(12, 3)).round(4), columns=["y", "dose", "area (m²)"])
FRAME["y"] += FRAME["dose"]
FRAME["site"], FRAME["batch"] = ["north", "south"] * 6, [1, 1, 2, 2, 3, 3] * 2
FRAME["subject"] = np.repeat(np.arange(6), 2)
SELECT = "select table.csv --response y --exclude subject --factor batch --always dose --json"


@pytest.fixture
def run_on_table(command):
    def run_on_table(text, line):
        Path("table.csv").write_text(text, encoding="utf-8")
        return command(line)

    return run_on_table


@pytest.mark.parametrize(
    "text",
    [
        FRAME.assign(checked="yes").to_csv(),
        "Trial of 2024;;\n\n" + FRAME.to_csv(sep=";", decimal=",", index=False) + "Source: lab;;\n",
        FRAME.to_csv(sep="\t", index=False).replace("-", "−"),
        pd.concat([FRAME, pd.DataFrame([{**FRAME.sum(), "site": "Total"}])]).to_csv(index=False),
    ],
    ids=["row names and a constant", "decimal commas", "minus signs", "total"],
)
def test_select_matches_the_api(run_on_table, text):
    design = FRAME.drop(columns=["y", "subject"])
    expected = nk.select_variables(design, FRAME["y"], factors="batch", always="dose")
    result = run_on_table(text, SELECT)
    actual = json.loads(result.stdout)["inclusion_probabilities"]
    assert actual == pytest.approx(expected.inclusion_probabilities)
    assert (
        "'site' (2 levels), 'batch' (3 levels)." in result.stderr and "'subject'" in result.stderr
    )


def test_select_reads_a_labelled_binary_response_and_plots(run_on_table):
    frame = FRAME.assign(y=np.where(FRAME["y"] > 0, "true", "untrue"))
    line = "select table.csv --response y --predictor 2 --family binomial --prior g --plot a.svg"
    result = run_on_table(frame.to_csv(index=False), f"{line} --json")
    assert json.loads(result.stdout)["coefficients"]["dose"]["mean"] > 0
    assert "'true' as a success" in result.stderr and "dose" in Path("a.svg").read_text()


def test_ttest_designs_match_the_api(run_on_table):
    north, south, doses = FRAME["y"][::2], FRAME["y"][1::2], FRAME["dose"]
    shuffled = FRAME.sample(frac=1, random_state=1)
    uneven = FRAME.assign(dose=doses[:7])
    cases = [
        (FRAME[["y"]], "--mu 1", nk.compare_means(FRAME["y"], mu=1)),
        (FRAME, "--y dose --paired", nk.compare_means(FRAME["y"], doses, paired=True)),
        (uneven, "--y dose --scale 1", nk.compare_means(FRAME["y"], doses[:7], scale=1)),
        (
            shuffled,
            "--group site --alternative less",
            nk.compare_means(north, south, alternative="less"),
        ),
        (shuffled, "--group site --subject subject", nk.compare_means(north, south, paired=True)),
    ]
    for frame, options, expected in cases:
        result = run_on_table(frame.to_csv(index=False), f"ttest table.csv --x y {options} --json")
        assert json.loads(result.stdout)["bayes_factor"]["value"] == pytest.approx(expected.value)


def test_meta_analysis_matches_grid_integration(run_on_table):
    effects, variances = np.array([0.9, 0.1, 0.55, -0.2]), np.array([0.02, 0.04, 0.03, 0.05])
    text = pd.DataFrame({"yi": effects, "vi": variances}).to_csv(index=False)
    result = run_on_table(text, "meta table.csv --effect-scale 0.6 --seed 1 --json")
    mus, taus = np.linspace(-3, 3, 241), (np.arange(100) + 0.5) / 50

    def compute_posterior(mus, taus):
        sds = np.sqrt(variances + taus[:, None] ** 2)
        likelihoods = stats.norm.pdf(effects, mus[:, None, None], sds).prod(2)
        priors = np.outer(stats.norm.pdf(mus, 0, 0.6), stats.norm.pdf(taus, 0, 0.3))
        return likelihoods * priors / priors.sum()

    zero, output = np.zeros(1), json.loads(result.stdout)
    evidences = np.array(
        [[compute_posterior(m, t).sum() for t in (taus, zero)] for m in (mus, zero)]
    )
    for name, sums in {"effect": evidences.sum(1), "heterogeneity": evidences.sum(0)}.items():
        odds = output["bayes_factors"][name]
        assert abs(odds["log_value"] - np.log(sums[0] / sums[1])) < 4 * odds["log_error"] + 0.002
    mean = np.average(mus, weights=compute_posterior(mus, taus).sum(1))
    assert output["parameters"]["mu"]["mean"] == pytest.approx(mean, abs=0.02)


@pytest.mark.parametrize(
    ("text", "arguments", "cause"),
    [
        ("y,a\n1,2\n2,NA\n3,1\n", "select --response y", "Line 3, 'a': 'NA' is not a finite"),
        ("y,a\n1,2 kg\n2,3 kg\n3,2 kg\n5,3 kg\n", "select --response y", "Line 2, 'a': '2 kg'"),
        ("y,a,a\n1,2,3\n2,4,1\n", "select --response y", "Two columns are named 'a'"),
        ("y,a\n1,u\n2,v\n3,U.\n", "select --response y", "Line 4, 'a': 'U.' is spelled 'u' above"),
        ("y,a\n1,2\n2,4\n", "select --response z", "'y', 'a', which do not determine --response"),
        ("y,a\n1,2\n2,4\n", "select --response y --always b", "--always 'b' is not among"),
        ("id,y\na,1\nb,4\nMean,2.5\n", "ttest --x y", "Line 4 looks like a total or a summary"),
        ("x;g\n1.250;1\n980;2\n", "ttest --x x", "could be thousands or decimals"),
        ("x,y\n1,2\n,4\n3,1\n", "ttest --x x --y y", "Line 3, 'x': the value is missing"),
        ("x,y\n1,2\n2,4\n7,\n", "ttest --x x --y y --paired", "Line 4, 'y': the value is missing"),
        ("x,g\n1,a\n2,b\n4,c\n", "ttest --x x --group g", "must have two levels, but has 3"),
        ("x,g,s\n1,a,p\n2,b,p\n4,a,q\n", "ttest --x x --group g --subject s", "'q' has 0 rows"),
        ("effect,se\n1,0.5\n2,0\n", "meta", "Line 3, 'se': '0' is not positive"),
        ("id,effect,se\nA,1,.5\nB,2,.4\nRE Model,1.6,.3\n", "meta", "Line 4 looks like a total"),
    ],
)
def test_invalid_table_is_refused_with_its_cause(run_on_table, text, arguments, cause):
    result = run_on_table(text, f"{arguments} table.csv")
    assert result.exit_code == 1 and cause in result.stderr
