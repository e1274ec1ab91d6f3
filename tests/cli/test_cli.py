import csv
import inspect
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from run_helpers import limit_file_size
from scipy import stats
from scipy.special import betaln

import nestkit as nk
from nestkit.cli import main as cli

ROOT = Path(__file__).parents[2]
FAST_OPTIONS = "--seed 1 --target-error 0.1"
MODEL_PREAMBLE = """
import os, signal
import numpy as np
from scipy import stats
import nestkit as nk

def log_likelihood(p):
    return -0.5 * (p["mu"] - 1) ** 2 - 0.5 * np.log(2 * np.pi)

def normal(width, function=log_likelihood):
    return nk.Model(function, {"mu": stats.norm(0, width)})
"""


def compute_log_z(width):
    return stats.norm.logpdf(1, 0, np.hypot(1, width))


def write_model_file(code, name="model.py"):
    Path(name).write_text(MODEL_PREAMBLE + code, encoding="utf-8")


def parse_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def assert_log_z_close(found, value):
    assert abs(found["log_z"] - value) <= 4 * found["log_z_error"] + 0.005


def run_python(*arguments):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, encoding="utf-8", env=environment
    )


def test_help_does_not_import_numpy():
    code = "import sys; sys.modules['numpy'] = None; from nestkit.cli.main import main; main()"
    assert "--target-error" in run_python("-c", code, "run", "--help").stdout


def test_run_offers_every_option_of_sample():
    offered = {option.name for option in cli.run.params}
    assert set(inspect.signature(nk.sample).parameters) - offered == {"model", "path"}


def test_stop_resume_and_show(command):
    write_model_file("model = normal(2)")
    reference = parse_json(command(f"run model.py {FAST_OPTIONS} --json").stdout)
    assert_log_z_close(reference, compute_log_z(2))
    stopped = command(
        f"run model.py {FAST_OPTIONS} -o run.h5 --max-calls {reference['n_calls'] // 2}"
    )
    assert stopped.exit_code == 3 and "NOT RELIABLE" in stopped.stdout
    assert command("export run.h5").exit_code == 3
    resumed = command(f"run model.py:model {FAST_OPTIONS} -o run.h5")
    assert resumed.exit_code == 0 and "Resuming" in resumed.stderr
    assert parse_json(command("show run.h5 --json").stdout) == reference


def test_workers_local_imports_and_stdout_in_a_real_process(command):
    Path("work").mkdir()
    Path("work/neighbour.py").write_text("WIDTH = 3\ndef shift(): return 0.5")
    write_model_file(
        "from neighbour import WIDTH, shift\nprint('loading')\nsaid = []\n"
        "def noisy(p):\n    if not said: said.append(os.write(1, b'from compiled code'))\n"
        "    return log_likelihood(p) + shift()\n"
        "model = normal(WIDTH, noisy)\nif __name__ == '__main__': raise SystemExit(9)",
        "work/my model.py",
    )
    done = run_python(
        "-m", "nestkit", "run", "work/my model.py", "--workers=1", "--json", "--seed=1"
    )
    assert done.returncode == 0 and "loading" in done.stderr and "compiled" in done.stderr
    assert_log_z_close(parse_json(done.stdout), compute_log_z(3) + 0.5)


def test_several_models_are_compared_and_saved_separately(command):
    write_model_file(
        "candidates = {'a/b': normal(1), 'A B': normal(10)}\nmodel = candidates['a/b']\n"
        "_spare = normal(2)"
    )
    report = parse_json(
        command(f"run model.py {FAST_OPTIONS} -o out/ --prior a/b=1 --prior 'A B=99' --json").stdout
    )
    assert report["best"] == "A B" and set(report["models"]) == {"a/b", "A B"}
    assert_log_z_close(report["models"]["a/b"], compute_log_z(1))
    first, second = sorted(Path("out").glob("*.h5"), key=lambda path: nk.load(path).log_z)
    again = parse_json(command(f"compare wide={first} narrow={second} --json").stdout)
    odds = again["models"]["wide"]["best_against_this"]
    assert (
        abs(odds["log_value"] - compute_log_z(1) + compute_log_z(10))
        < 4 * odds["log_error"] + 0.005
    )
    assert_log_z_close(
        parse_json(command(f"run 'model.py:A B' {FAST_OPTIONS} --json").stdout), compute_log_z(10)
    )


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_sigint_stops_every_model(command):
    write_model_file(
        "calls = []\ndef interrupting(p):\n    calls.append(1)\n"
        "    if len(calls) == 1000: signal.raise_signal(signal.SIGINT)\n"
        "    return log_likelihood(p)\nfirst, second = normal(1, interrupting), normal(2)"
    )
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert command("run model.py -o run.h5").exit_code == 130
    finally:
        signal.signal(signal.SIGINT, before)
    assert [path.name for path in Path().glob("*.h5")] == ["run-first.h5"]


def test_table_gives_three_models(command):
    y, n = np.array([4, 0, 30]), np.array([14, 20, 50])
    Path("t.csv").write_text("\ufeffTrial\nSuccesses;Trials\n4;14\n\n0;20\n30;50\n", "utf-8")
    models = parse_json(command(f"run t.csv {FAST_OPTIONS} -o t.h5 --json").stdout)["models"]
    choose = (stats.binom.logpmf(y, n, 0.5) + n * np.log(2)).sum()
    assert models["pooled"]["log_z"] == pytest.approx(choose + betaln(35, 51))
    assert models["separate"]["log_z"] == pytest.approx(-np.log(n + 1).sum())
    mean, spread = np.meshgrid(*[(np.arange(300) + 0.5) / 300] * 2)
    a, b = (part[..., None] / spread[..., None] ** 2 for part in (mean, 1 - mean))
    assert_log_z_close(
        models["hierarchical"], np.log(stats.betabinom.pmf(y, n, a, b).prod(-1).mean())
    )
    assert command(f"run t.csv {FAST_OPTIONS} -o t.h5").exit_code == 0
    assert "different result" in command("run t.csv:pooled -o t-hierarchical.h5").stderr
    assert nk.load("t-hierarchical.h5").log_z == models["hierarchical"]["log_z"]


def test_json_holds_an_evidence_of_zero(command):
    nk.save(nk.Estimate(log_z=-np.inf, log_z_error=0.0, method="given"), "never.h5")
    nk.save(nk.Estimate(log_z=-1.0, log_z_error=0.1, method="given"), "sure.h5")
    assert float(parse_json(command("show never.h5 --json").stdout)["log_z"]) == -np.inf
    assert parse_json(command("compare never.h5 sure.h5 --json").stdout)["best"] == "sure"


def test_merge_check_and_validate(command):
    write_model_file("model = normal(2)")
    for seed in (1, 2):
        command(f"run model.py --target-error 0.1 --seed {seed} -o {seed}.h5")
    assert_log_z_close(
        parse_json(command("merge 1.h5 2.h5 -o both.h5 --json").stdout), compute_log_z(2)
    )
    assert "--force" in command("merge 1.h5 2.h5 -o 1.h5").stderr and nk.load("1.h5").seed == 1
    assert command("check model.py --run both.h5 --estimator bridge --seed 1").exit_code == 0
    check = command("check model.py --run both.h5 --estimator smc --plot c.png --seed 1 --json")
    assert parse_json(check.stdout)["agree"] and Path("c.png").stat().st_size
    validate = "validate model.py --seeds 1 --estimator refined --json --log-z"
    assert parse_json(command(f"{validate} {compute_log_z(2)}").stdout)["passed"]
    assert command(f"{validate} {compute_log_z(2) + 1}").exit_code == 3


def test_plot_and_export(command):
    command(f"run two-modes {FAST_OPTIONS} -o a.h5")
    for kind in cli.plot.params[2].type.choices:
        assert command(f"plot a.h5 --kind {kind} -o {kind}.svg").exit_code == 0
        assert "<svg" in Path(f"{kind}.svg").read_text(encoding="utf-8")
    rows = list(csv.reader(io.StringIO(command("export a.h5 --draws 7").stdout)))
    assert len(rows) == 8 and set(nk.load("a.h5").names) <= set(rows[0])
    for form, file in (("getdist", "b.txt"), ("anesthetic", "b_dead-birth.txt")):
        assert command(f"export a.h5 --format {form} -o b").exit_code == 0
        assert np.loadtxt(file).ndim == 2
    assert command("export a.h5 -o a.h5").exit_code == 2 and nk.load("a.h5").reliable


def test_failed_final_save_prints_the_result_and_exits_with_1(command):
    with limit_file_size(60_000), pytest.warns(RuntimeWarning, match="Cannot write"):
        result = command(f"run two-modes {FAST_OPTIONS} -o run.h5")
    assert result.exit_code == 1 and "reliable" in result.stdout and "not saved" in result.stderr
    assert not nk.load("run.h5").reliable


def test_unrelated_file_is_replaced_only_with_force_and_an_input_never(command):
    command(f"run binomial {FAST_OPTIONS} -o run.png")
    for line, name in (("export run.png", "data.csv"), ("plot run.png --kind marginals", "a.svg")):
        Path(name).write_text("successes,trials\n4,14\n")
        assert command(f"{line} -o {name}").exit_code == 1
        assert Path(name).read_text() == "successes,trials\n4,14\n"
        assert command(f"{line} -o {name} --force").exit_code == 0
        assert command(f"{line} -o {name}").exit_code == 0
        assert command(f"{line} -o run.png --force").exit_code == 2
    assert nk.load("run.png").reliable


def test_batch_reports_each_fit_and_each_failure(command):
    write_model_file("models = {'a/b': normal(1), 'bad': normal(1, lambda p: 1 / 0)}")
    result = command(f"batch model.py {FAST_OPTIONS} -o fits --json")
    report = parse_json(result.stdout)
    assert result.exit_code == 1 and "bad failed" in result.stderr
    assert_log_z_close(report["models"]["a/b"], compute_log_z(1))
    assert report["failures"]["bad"].startswith("ZeroDivisionError")
    write_model_file("models = {'a/b': normal(1)}")
    result = command(f"batch model.py {FAST_OPTIONS} -o fits")
    assert result.exit_code == 0 and "1 reliable, 0 not reliable, 0 failed" in result.stdout


@pytest.mark.parametrize(
    ("code", "line", "cause"),
    [
        ("", "run missing.py", "no file missing.py"),
        ("", "run egbox", "eggbox"),
        ("", "run model.py", "defines no model"),
        ("def broken(:", "run model.py", "SyntaxError"),
        ("import absent_library", "run model.py", "absent_library"),
        ("np.loadtxt('data.txt')", "run model.py", "np.loadtxt('data.txt')"),
        ("raise SystemExit(0)", "run model.py", "exit(0)"),
        ("m = nk.Model(log_likelihood, 3)", "run model.py", "line 12"),
        ("m = normal(1)", "run model.py:other", "choose from m"),
        ("m = normal(1)", "run model.py:log_likelihood", "not an nk.Model"),
        ("m = normal(1, lambda p: p['sigma'])", "run model.py", "KeyError: 'sigma'"),
        ("m = normal(1, lambda p: np.nan)", "run model.py", "NaN at mu="),
        ("m = normal(1, lambda p: exit())", "run model.py", "exit("),
        ("m = normal(1)", "run model.py -o model.py", "not a nestkit file"),
        ("m = normal(1)", "run model.py -o nowhere/run.h5", "does not exist"),
        ("m = normal(1)", "run model.py --target-error -1", "target_error must be"),
        ("a, b = normal(1), normal(2)", "run model.py --prior a=1", "['a', 'b']"),
        ("m = normal(1)", "validate model.py", "--log-z"),
        ("", "show missing.h5", "missing.h5"),
    ],
)
def test_user_error_is_reported_without_internal_frames(command, code, line, cause):
    write_model_file(code)
    result = command(line)
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr and str(Path(nk.__file__).parent) not in result.stderr
