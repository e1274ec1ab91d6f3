import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import run_helpers
import threadpoolctl
from run_helpers import (
    FAST_OPTIONS,
    CountingLikelihood,
    assert_identical,
    build_model,
    gaussian,
    get_reference_run,
    sample,
)
from scipy import stats

import nestkit as nk
from nestkit.model.evaluator import Evaluator, LocalLikelihood
from nestkit.model.journal import Journal
from nestkit.runtime.workers import Workers

TESTS = Path(__file__).parents[1]
ENV = os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS.parent), str(TESTS)])}


def test_processes_reproduce_the_serial_result(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    parent_pid, checked, local_calls = os.getpid(), [], []

    def closure(x):
        if os.getpid() == parent_pid:
            local_calls.append(x)
        elif not checked:
            checked.extend(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
            assert set(checked) <= {1}
        return gaussian(x)

    children = len(psutil.Process().children())
    assert_identical(get_reference_run(), sample(closure, workers=3))
    assert len(local_calls) == 1  # to verify the workers
    assert len(psutil.Process().children()) <= children + 2  # the resource trackers stay


def test_result_is_independent_of_worker_count_despite_shape_rounding():
    def depend_on_shape(x):
        return gaussian(x) + 1e-9 * len(x)

    results = []
    for n in (1, 2, 5):
        with ThreadPoolExecutor(n) as pool:
            results.append(sample(depend_on_shape, vectorized=True, workers=pool))
    assert_identical(results[0], results[1])
    assert_identical(results[0], results[2])


@pytest.mark.parametrize("row_count", [96, 4992])
def test_vectorised_batch_has_the_same_chunks_when_resumed(row_count):
    model = build_model(lambda x: np.full(len(x), len(x)), vectorized=True)
    theta = np.zeros((row_count, 2))
    with ThreadPoolExecutor(2) as pool, Workers(model, pool) as workers:
        for likelihood in (workers, LocalLikelihood(model)):
            journal = Journal()
            sizes = Evaluator(model, likelihood, journal=journal).compute_log_likelihood(theta)
            resumed = Evaluator(model, likelihood, journal=Journal(journal.entries[::2]))
            assert np.array_equal(resumed.compute_log_likelihood(theta), sizes)
            assert sizes.min() >= 32


def test_slow_vectorised_rows_are_distributed_singly():
    model = build_model(lambda x: np.full(len(x), len(x)), vectorized=True)
    with ThreadPoolExecutor(2) as pool, Workers(model, pool, is_slow=True) as workers:
        assert (Evaluator(model, workers)(np.zeros((32, 2))).log_l == 1).all()


def test_prefetched_batch_runs_and_is_journalled_while_an_earlier_call_is_pending():
    release, journal = threading.Event(), Journal()
    counter = CountingLikelihood()
    model = build_model(lambda x: counter(x) if x[0] or release.wait(60) else 0.0)
    first, second = np.array([[0.0, 1], [1, 1]]), np.array([[2.0, 1], [3, 1]])
    with ThreadPoolExecutor(2) as pool, Workers(model, pool) as workers:
        evaluate = Evaluator(model, workers, journal=journal)
        for z in (first, second, second):
            evaluate.prefetch(z)
        pool.submit(int).result()  # the free thread has run all but the blocked call
        assert (len(journal.entries), evaluate.n_calls) == (3, 0)
        release.set()
        for z in (first, second):
            assert_identical(evaluate(z), Evaluator(build_model())(z))
    assert counter.calls == evaluate.n_calls == 4


def test_threads_need_no_pickling_and_are_not_shut_down():
    lock = threading.Lock()

    def locked(x):
        with lock:
            return gaussian(x)

    with ThreadPoolExecutor(2) as pool:
        assert_identical(get_reference_run(), sample(locked, workers=pool))
        assert pool.submit(abs, -1).result() == 1
    with pytest.raises(nk.NestkitError, match="cannot be sent to workers"):
        sample(locked, workers=2)


def test_all_workers_run_concurrently():
    barrier = threading.Barrier(32, timeout=60)

    def wait_for_all(x):
        barrier.wait()
        return 0.0

    with ThreadPoolExecutor(32) as pool, Workers(build_model(wait_for_all), pool) as workers:
        for _ in range(3):
            assert not Evaluator(workers.model, workers)(np.zeros((32, 2))).log_l.any()


def test_dead_worker_is_replaced(tmp_path):
    def crash_once(x):
        if abs(x[0]) < 0.01 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return gaussian(x)

    assert_identical(get_reference_run(), sample(crash_once, workers=1))
    assert (tmp_path / "died").exists()


def test_repeated_crash_saves_the_run_and_raises(tmp_path):
    def crash_at_maximum(x):
        return os._exit(1) if gaussian(x) > -0.003 else gaussian(x)

    with pytest.raises(nk.NestkitError, match="A worker died") as caught:
        sample(crash_at_maximum, workers=1, path=tmp_path / "run.h5")
    assert caught.value.partial_run.n_calls > 64
    assert_identical(get_reference_run(), sample(path=tmp_path / "run.h5"))


def test_hanging_call_is_retried_and_then_reported_with_its_point(monkeypatch):
    model = build_model(lambda x: time.sleep(600) if x[0] else 0.0)
    monkeypatch.setattr("nestkit.runtime.workers.MAX_RESTARTS", 1)
    with Workers(model, 1) as workers:
        evaluate = Evaluator(model, workers)
        evaluate(np.zeros((2, 2)))
        assert workers._get_stall_timeout() == pytest.approx(30 + workers.longest_wait)
        monkeypatch.setattr(workers, "_get_stall_timeout", lambda: 0.15)
        with (
            pytest.warns(RuntimeWarning, match="call is at x0=4.*Restarting the workers"),
            pytest.raises(nk.NestkitError, match=r"No worker has responded .* x0=4"),
        ):
            evaluate(np.ones((1, 2)))


def test_unresponsive_executor_is_reported_and_awaited(monkeypatch):
    monkeypatch.setattr("nestkit.runtime.workers.MIN_STALL_SECONDS", 0.05)
    monkeypatch.setattr("nestkit.runtime.workers.STALL_FACTOR", 0)
    model = build_model(lambda x: time.sleep(0.3) or 1.0)
    with (
        ThreadPoolExecutor(1) as pool,
        Workers(model, pool) as workers,
        pytest.warns(RuntimeWarning, match="Still waiting"),
    ):
        assert Evaluator(model, workers)(np.zeros((1, 2))).log_l == [1]


def test_workers_use_the_precision_of_jax_in_the_coordinator():
    import jax

    epoch = 2_460_000.0  # float32 has a spacing of 0.25 here
    with jax.enable_x64():
        times = jax.numpy.array([epoch + 0.01])
        model = build_model(lambda x: float(jax.numpy.asarray(times)[0] - epoch))
        with Workers(model, 1) as workers:
            assert Evaluator(model, workers)(np.zeros((1, 2))).log_l == pytest.approx(0.01)


@pytest.mark.parametrize("derived", [None, {"twice": lambda p: 2 * p["a"]}])
def test_workers_receive_named_arguments_but_no_distributions(derived):
    priors = {"a": stats.gamma(2), "count": 3}
    model = nk.Model(lambda p: p["a"] * len(range(p["count"])), priors, derived=derived)
    payload, theta = Workers(model, 1).payload, model.prior.transform(np.zeros((1, 1)))
    assert b"scipy" not in payload
    received = pickle.loads(pickle.loads(payload)[1])
    assert (
        received.compute_log_likelihood(theta)
        == model.compute_log_likelihood(theta)
        == 3 * theta[0, 0]
    )


def test_module_state_that_workers_lack_is_an_error(monkeypatch):
    monkeypatch.setattr(run_helpers, "LOG_Z", 1.0)
    with pytest.raises(nk.NestkitError, match=r"in this process but .* in a worker"):
        sample(lambda x: gaussian(x) + run_helpers.LOG_Z, workers=1)


def test_worker_exception_keeps_its_type_point_and_traceback():
    with ThreadPoolExecutor(2) as pool, pytest.raises(ZeroDivisionError) as caught:
        sample(CountingLikelihood(500, lambda: 1 / 0), workers=pool)
    assert "x0=" in caught.value.__notes__[0]
    assert "1 / 0" in str(caught.value.__cause__)


class UnresponsiveExecutor(Executor):
    """Completes only the first `n` tasks, like a cluster that has lost its nodes."""

    def __init__(self, n):
        self.n, self.futures = n, []

    def submit(self, function, *arguments):
        self.futures.append(Future())
        if len(self.futures) <= self.n:
            self.futures[-1].set_result(function(*arguments))
        return self.futures[-1]


def test_max_time_ends_the_wait_for_an_unresponsive_executor():
    executor = UnresponsiveExecutor(20)
    run = sample(vectorized=True, workers=executor, max_time=0.5)
    assert "max_time" in run.warnings[-1]
    assert all(future.cancelled() for future in executor.futures[20:])


@pytest.mark.parametrize("workers", [0, -1, 1.5, True, "4", 10**6, map])
def test_invalid_workers_are_refused(workers):
    with pytest.raises(nk.NestkitError, match="workers must be"):
        sample(workers=workers)


def test_workers_exit_when_the_coordinator_is_killed():
    code = (
        "import os, time, run_helpers\n"
        "run_helpers.sample(lambda x: print(os.getpid(), flush=True) or time.sleep(600), workers=1)"
    )
    with subprocess.Popen([sys.executable, "-c", code], env=ENV, stdout=subprocess.PIPE) as job:
        worker = psutil.Process(int(job.stdout.readline()))
        job.kill()
    for _ in range(300):
        try:
            if worker.status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:
            return
        time.sleep(0.1)
    worker.kill()
    pytest.fail("The worker lived on.")


class CountingExecutor(Executor):
    """Counts the tasks that carry the model."""

    def __init__(self, executor):
        self.executor, self.payload_count = executor, 0

    def submit(self, function, *arguments):
        self.payload_count += any(isinstance(argument, bytes) for argument in arguments)
        return self.executor.submit(function, *arguments)


def test_dask_reproduces_the_result_and_loads_the_model_once_per_worker(tmp_path):
    from distributed import Client, LocalCluster

    def log_unpickling(centre):
        with (tmp_path / "arrivals").open("a") as log:
            print(os.getpid(), file=log)
        return centre

    class Data:
        def __reduce__(self):
            return log_unpickling, (0.0,)

    data, loopback = Data(), "127.0.0.1:0"
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address=loopback,
            scheduler_kwargs={"dashboard_address": loopback},
            local_directory=str(tmp_path),
        ) as cluster,
        Client(cluster) as client,
    ):
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            assert {link.laddr.ip for link in process.net_connections()} <= {"127.0.0.1"}
        executor = CountingExecutor(client.get_executor())
        remote = build_model(lambda x: gaussian(x - data), vectorized=True)
        assert_identical(
            get_reference_run(vectorized=True), nk.sample(remote, **FAST_OPTIONS, workers=executor)
        )
    arrivals = (tmp_path / "arrivals").read_text().split()
    assert len(arrivals) == len(set(arrivals)) == 2
    assert executor.payload_count < 20


MPI_SCRIPT = """
if __name__ == "__main__":
    import os
    from run_helpers import gaussian, sample
    from mpi4py.futures import MPIPoolExecutor

    parent_pid = os.getpid()
    with MPIPoolExecutor() as pool:
        run = sample(lambda x: gaussian(x) / (os.getpid() != parent_pid), workers=pool)
    run.save("run.h5")
"""


def test_mpi_reproduces_the_result(tmp_path):
    """gforker opens no port, and the ranks talk through shared memory."""
    (tmp_path / "job.py").write_text(MPI_SCRIPT)
    launcher = Path(sys.executable).with_name("mpiexec.gforker")
    subprocess.run(
        [launcher, "-n", "3", sys.executable, "-m", "mpi4py.futures", "job.py"],
        cwd=tmp_path,
        env=ENV | {"MPIEXEC_TIMEOUT": "200", "MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "self,sm"},
        check=True,
    )
    assert_identical(get_reference_run(), nk.load(tmp_path / "run.h5"))
