import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
EXPECTED = {
    "compiled_likelihood": ["Most probable: 3 predictors"],
    "mixture_components": ["Most probable: K = 3"],
    "hierarchical_numpyro": ["-162.2", "Most probable: beta"],
    "coin": ["= 18.14", "strong"],
    "epidemic_ode": ["ln Z = -80.6", "ln Z = -86.9", "(surrogate, "],
    "point_null": ["= 4.827", "= 3.373", "= 2.196", "= 0.02276"],
    "rat_tumours": ["ln Z = -175.737 ± ", "ln Z = -162.237 ± ", "Bayes factor"],
    "cross_check": ["SET ASIDE", "2 modes"],
    "rat_shrinkage": ["-175.737", "-225.007", "Most probable: hierarchical", "0.286 to 0.21"],
    "drug_trial": ["Simulated", "Most probable: drugs differ"],
    "three_regressions": ["Mixed model", "Occam penalty"],
}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example_prints_expected_output(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if re.search(
        r"\bjax\b|numpyro|workers=", path.read_text(encoding="utf-8")
    ):  # process-wide state
        output = subprocess.check_output([sys.executable, path], encoding="utf-8")
    else:
        runpy.run_path(str(path), run_name="__main__")
        output = capsys.readouterr().out
    assert "NOT RELIABLE" not in output
    for text in EXPECTED.get(path.stem, ["ln Z"]):
        assert text in output
