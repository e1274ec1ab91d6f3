import html
import math
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy import stats

import nestkit as nk
from nestkit.reporting.document import Grid, Heading, Paragraph, normalise_text
from nestkit.reporting.markdown import render_markdown
from nestkit.reporting.prior_text import describe_prior
from nestkit.reporting.webpage import render_html

NAMES = ["a_b 5% & c|d #1", "<script>x</script> [l](u)", r"\input{x} $y^2$ ~*e* --", "é α ≥ 中"]
WIDTH = 3.5


class TextParser(HTMLParser):
    """Collects the tags of a page, and the text of each heading, paragraph and cell."""

    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = set(), [""]
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.texts.append("")

    def handle_data(self, data):
        self.texts[-1] += data.strip("\n")


def convert_markdown(text):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)


@pytest.fixture(scope="module")
def models():
    priors = [stats.norm(0, 1), 0.0, stats.norm(2, 1), stats.norm(1, 9)]
    return {name: nk.models.NormalMean(2.5, 1, prior) for name, prior in zip(NAMES, priors)}


@pytest.fixture(scope="module")
def results(models):
    return {name: model.exact() for name, model in models.items()}


def write(path, *arguments, **options):
    nk.write_report(path, *arguments, **options)
    return path.read_text(encoding="utf-8")


@given(st.text(st.sampled_from("\\`*_[]()|#~$<>&!;:-=\"' \n\0a1é"), max_size=30))
def test_any_name_stays_text(name):
    text = f"Model {name} x"
    blocks = [Heading(2, text), Paragraph(text), Grid([[text], [f"{name} x"]])]
    for page in (render_html(blocks), convert_markdown(render_markdown(blocks))):
        texts = TextParser(page).texts
        assert texts.count(normalise_text(text)) >= 3
        assert normalise_text(f"{name} x") in texts


def test_markdown_has_the_priors_bayes_factors_and_versions(tmp_path, models, results):
    parser = TextParser(convert_markdown(write(tmp_path / "r.md", results, models, widths=[10])))
    assert set(NAMES) <= set(parser.texts)
    assert not parser.tags & {"script", "a", "em"}
    for width in (1, 10):
        log_factor = stats.norm.logpdf(2.5, 2, math.hypot(1, width)) - stats.norm.logpdf(2.5)
        assert f"{log_factor:.3f} ± 0.000" in parser.texts
    expected = {"norm(loc=1, scale=9)", "fixed at 0", nk.__version__, np.__version__, "97.5%"}
    assert expected <= set(parser.texts)


def test_html_is_self_contained(tmp_path, models, results):
    page = write(tmp_path / "r.html", {NAMES[1]: results[NAMES[0]], "b": (-9, 0.1)}, title=NAMES[1])
    assert not TextParser(page).tags & {"script", "link"}
    assert re.findall(r'(?:src|href)="(\w+)', page) == ["data", "data"]
    assert html.escape(NAMES[1]) in page


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_and_fits_the_page(tmp_path, models, results):
    long_name = "_".join(["long"] * 30)
    title = f"{long_name} \n\n\\end{{document}}"
    source = write(tmp_path / "r.tex", {**results, long_name: (-9, 0.1)}, models, title=title)
    assert r"\textbackslash{}input\{x\} \$y\textasciicircum{}2\$" in source
    arguments = ["pdflatex", "-halt-on-error", "-no-shell-escape", "r.tex"]
    log = subprocess.check_output(arguments, cwd=tmp_path, stdin=subprocess.DEVNULL)
    assert b"Overfull" not in log
    assert (tmp_path / "r.pdf").stat().st_size > 10_000


def test_runs_show_their_seeds_warnings_and_prior_transforms(tmp_path):
    model = nk.Model(lambda x: -(x[:, 0] ** 2), lambda u: WIDTH * u, names=["t"], vectorized=True)
    run = nk.sample(model, seed=4321, max_calls=1000)
    text = write(tmp_path / "r.md", run, model)
    for expected in ("| seed | 4321 |", "| NO |", "where WIDTH = 3.5", "Not computed. 'model' has"):
        assert expected in text


def test_only_an_unedited_report_is_replaced(tmp_path, results):
    path = tmp_path / "r.tex"
    write(path, results)
    edited = write(path, results, title="Second") + "% a note"
    assert "Second" in edited
    path.write_text(edited, encoding="utf-8")
    with pytest.raises(nk.NestkitError, match="not replaced"):
        nk.write_report(path, results)
    assert path.read_text(encoding="utf-8") == edited
    assert "a note" not in write(path, results, overwrite=True)


def test_invalid_requests_write_nothing(tmp_path, models, results):
    swapped = dict(zip(NAMES, reversed(models.values())))
    for name, arguments, options, cause in [
        ("r.pdf", [results], {}, "must end in"),
        ("r.md", [[1, 2]], {}, "must be a dict"),
        ("r.md", [results, swapped], {}, "not of its model"),
        ("r.md", [results, {"typo": models[NAMES[0]]}], {}, "'typo' has no result"),
        ("r.md", [results], {"widths": [3]}, "needs sensitivity=True and a model"),
        ("r.md", [results], {"sensitivity": nk.sensitivity(models[NAMES[0]])}, "other models"),
        ("r.md", [results], {"sensitivity": nk.sensitivity(swapped)}, "another ln Z"),
    ]:
        with pytest.raises(nk.NestkitError, match=cause):
            nk.write_report(tmp_path / name, *arguments, **options)
    assert not list(tmp_path.iterdir())


TWO_LAMBDAS = [lambda p: stats.norm(p["a"]), lambda p: stats.expon(scale=WIDTH * p["a"])]


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (stats.uniform(2460000.12345, 0.5), "uniform from 2460000.12345 to 2460000.62345"),
        (
            nk.priors.IID(stats.gamma(2), (2, 3)),
            "2 × 3 independent, each gamma(a=2, loc=0, scale=1)",
        ),
        (nk.priors.Ordered(stats.poisson(4), 2), "2 sorted, each poisson(mu=4, loc=0)"),
        (
            nk.priors.Mixture([0, 1], [3, 1]),
            "mixture with weights [0.75, 0.25] of: fixed at 0; fixed at 1",
        ),
        (
            stats.multivariate_normal([0, 1], 4),
            "multivariate_normal(mean=[0, 1], cov=diag([4, 4]))",
        ),
        (stats.dirichlet([1, 2]), "Dirichlet(alpha=[1, 2])"),
        (TWO_LAMBDAS[0], "stats.norm(p['a'])"),
        (TWO_LAMBDAS[1], "stats.expon(scale=WIDTH * p['a']), where WIDTH = 3.5"),
        (eval("lambda p: 0"), "given by the function <lambda>, whose source is not available"),
    ],
)
def test_prior_descriptions(prior, expected):
    assert describe_prior(prior) == expected


def test_command_matches_files_to_their_models(command, tmp_path):
    (tmp_path / "wards.csv").write_text("successes,trials\n1,10\n7,12\n")
    for name in ("pooled", "separate"):
        assert command(f"run wards.csv:{name} -o fit-{name}.h5").exit_code == 0
    line = "report fit-pooled.h5 fit-separate.h5 -o r.md --models wards.csv --width 3"
    assert command(line).exit_code == 0
    text = (tmp_path / "r.md").read_text(encoding="utf-8")
    for expected in ("## Model pooled", "width × 3", "the file of separate"):
        assert expected in text
    assert "NAME=FILE" in command(line.replace("fit-pooled", "x=fit-pooled")).output
    assert (
        "not of its model"
        in command("report separate=fit-pooled.h5 -o r.md --models wards.csv").output
    )
