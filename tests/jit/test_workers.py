"""Functions travel to other processes."""

import copy
import os
import pickle
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import cloudpickle
import numpy as np
import pytest
from processes import output_of, run_program
from replay_checks import assert_close, vector

import fastad

NOTEBOOK = """
import functools
import numpy as np
import fastad
from fastad import func

weights, bias = np.array([1.0, 2, 3]), fastad.tensor(0.5)

def plain(x):
    return (x * x * weights + bias).sum()

@fastad.compile
def decorated(x):
    return plain(x)

@fastad.compile(strict=True)
@fastad.grad
def stacked(x):
    return decorated(x)

@fastad.compile
def recursive(x, depth=2):
    return recursive(x * weights, depth - 1) if depth else x

@func.jacrev
def jacobian(x):
    return x * x

@functools.partial(fastad.vmap, in_dims=0)
def mapped(x):
    return x * bias

class Scaled:
    factor = 3

    @fastad.compile
    def apply(self, x):
        return self.factor * x

def scaled_by(factor):
    return fastad.compile(lambda x: factor * x)

method, closure, hessian = Scaled().apply, scaled_by(weights), func.hessian(plain)
"""
X, WEIGHTS = vector(), np.array([1.0, 2, 3])
EXPECTED = {
    "decorated": X**2 @ WEIGHTS + 1.5,
    "stacked": 2 * X * WEIGHTS,
    "recursive": X * WEIGHTS**2,
    "jacobian": np.diag(2 * X),
    "mapped": X / 2,
    "method": 3 * X,
    "closure": X * WEIGHTS,
    "hessian": np.diag(2 * WEIGHTS),
}


@pytest.fixture
def notebook(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", module := ModuleType("__main__"))
    exec(NOTEBOOK, vars(module))
    return module


@pytest.mark.parametrize("name", EXPECTED)
def test_a_function_of_main_loads_where_main_is_another(name, notebook, monkeypatch):
    sent = cloudpickle.dumps(getattr(notebook, name))
    monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))
    arrived = pickle.loads(sent)
    assert_close([arrived(X), arrived(X)], [EXPECTED[name]] * 2)
    assert getattr(arrived, "recordings", 1) == 1
    assert_close(pickle.loads(cloudpickle.dumps(arrived))(X), EXPECTED[name])


@pytest.mark.parametrize("name", ["decorated", "closure"])
def test_a_functions_attributes_travel(name, notebook):
    getattr(notebook, name).terminal = True
    assert pickle.loads(cloudpickle.dumps(getattr(notebook, name))).terminal


def test_a_function_sent_whole_is_not_taken_for_a_namesake(notebook):
    sent = cloudpickle.dumps(notebook.decorated)
    notebook.weights = np.zeros(3)
    assert_close(pickle.loads(sent)(X), EXPECTED["decorated"])


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_plain_pickle_and_copy_keep_a_decorated_function_with_its_tapes(protocol, notebook):
    (function := notebook.stacked)(X)
    assert pickle.loads(pickle.dumps(function, protocol)) is copy.deepcopy(function) is function
    assert function.recordings == 1


def test_an_operation_imported_by_name_arrives_as_itself():
    functions = [getattr(fastad, name) for name in fastad.__all__]
    for function in filter(callable, functions):
        assert pickle.loads(cloudpickle.dumps(function)) is function


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers_draw_differently_unless_seeded():
    draws = run_program("""
        import os, fastad

        for _ in range(2):
            for _ in range(2):
                if os.fork() == 0:
                    print(fastad.rand((), dtype=fastad.float64).item(), flush=True)
                    os._exit(0)
                os.wait()
            fastad.manual_seed(0)
    """).split()
    assert draws[0] != draws[1] != draws[2] == draws[3]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    ("first_use", "module"),
    [("fastad.nn.ReLU()", "nn.parameter"), ("fastad.compile(abs)(1.0)", "kernels.cpu.loading")],
)
def test_a_fork_waits_for_another_threads_late_import(first_use, module):
    status = run_program(f"""
        import os, signal, sys, threading, time, fastad

        def pause(event, arguments):
            if event == "import" and arguments[0] == "fastad.{module}":
                started.set()
                time.sleep(0.2)

        started = threading.Event()
        sys.addaudithook(pause)
        threading.Thread(target=lambda: {first_use}).start()
        assert started.wait(60)
        if os.fork() == 0:
            signal.alarm(60)
            {first_use}
            os._exit(0)
        print(os.wait()[1])
    """)
    assert status == "0\n"


SCRIPT = """
    import os
    import joblib, numpy as np, fastad
    from dask.distributed import Client

    fastad.manual_seed(0)
    model = fastad.nn.Linear(3, 1).double()
    optimiser = fastad.optim.Adam(model.parameters(), lr=0.1)
    schedule = fastad.optim.lr_scheduler.StepLR(optimiser, 2)
    inputs = np.random.default_rng(0).normal(size=(50_000, 3))  # joblib maps so much from a file
    targets = fastad.tensor(inputs.repeat(3, 1))

    @fastad.compile(strict=True)
    def step(scale):
        optimiser.zero_grad()
        loss = ((model(inputs) - scale * targets) ** 2).mean()
        loss.backward()
        optimiser.step()
        return loss.detach()

    def train():
        losses = [(float(step(2.0)), schedule.step())[0] for _ in range(5)]
        return losses, step.recordings, os.getpid(), fastad.rand(4).tolist()

    if __name__ == "__main__":
        train()
        slope = fastad.compile(fastad.grad(lambda x: (x * x).sum()))
        tasks = [joblib.delayed(train)(), joblib.delayed(slope)(inputs)]
        by_joblib, *slopes = joblib.Parallel(2)(tasks)
        private = {"host": "127.0.0.1", "dashboard_address": None}
        status = {"dashboard_address": "127.0.0.1:0"}
        with Client(n_workers=1, scheduler_kwargs=status, **private) as client:
            by_dask = client.submit(train).result()
            slopes.append(client.submit(slope, inputs[:9]).result())
        losses, recordings, pids, draws = zip(train(), by_joblib, by_dask)
        np.testing.assert_allclose(losses, [losses[0]] * 3, rtol=1e-12)
        assert all((each == 2 * inputs[: len(each)]).all() for each in slopes)
        assert recordings[1:] == (1, 1)
        assert len(set(pids)) == len(set(map(tuple, draws))) == 3
"""


def test_training_goes_on_in_workers_of_joblib_and_dask_with_draws_of_their_own(tmp_path):
    (script := tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))
    output_of(script)


def test_the_example_finds_the_posterior_with_different_chains():
    example = Path(__file__).parents[2] / "examples" / "dask_chains.py"
    lines = output_of(example, "--chains", 2, "--draws", 4000).splitlines()
    first, second, exact = (np.array(line.split()[-3:], float) for line in lines)
    np.testing.assert_allclose([first, second], [exact] * 2, atol=0.01)  # 0.1 of a deviation
    assert (first != second).any()
