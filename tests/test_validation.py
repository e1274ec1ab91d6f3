from dataclasses import replace

import pytest
import validate as script

import nestkit as nk
from nestkit.validation import known_models, validate

COIN = nk.models.Binomial(4, 14)


def test_estimators_pass_on_skewed_bounded_and_bimodal_models():
    names = ("binomial at edge", "poisson", "linear 9", "two modes")
    models = {name: known_models()[name] for name in names}
    report = validate(models, ["quadrature", "laplace", "elbo", "candidate", "bridge"], seeds=1)
    assert report.passed, report
    assert report.table()["two modes: laplace"]["flagged"] == 1
    assert "linear 9: quadrature" not in report.table().rows


def test_bias_and_exceptions_are_reported():
    def biased(model, seed):
        return replace(model.exact(), log_z=model.exact_log_z + 0.5, log_z_error=0.01)

    report = validate({"coin": COIN}, {"biased": biased, "broken": lambda m, seed: 1 / 0}, seeds=3)
    row = report.table()["coin: biased"]
    assert (row["wrong"], row["bias"], row["within 2"]) == (3, 0.5, 0)
    assert not report.passed and "ZeroDivisionError" in str(report)


def test_model_without_known_evidence_raises():
    with pytest.raises(nk.NestkitError, match="true ln Z"):
        validate({"custom": nk.Model(lambda x: 0.0, lambda u: u, 1)})


def test_script_reads_models_from_file(tmp_path, monkeypatch, capsys):
    path = tmp_path / "models.py"
    path.write_text(
        "import nestkit as nk\nMODELS = {'ramp': (nk.Model(lambda x: x[0], lambda u: u, 1), 9.0)}"
    )
    options = ["--file", str(path), "--seeds", "1", "--estimators", "bridge"]
    monkeypatch.setattr("sys.argv", ["validate.py", *options])
    assert script.main() == 1 and "ramp: bridge" in capsys.readouterr().out
