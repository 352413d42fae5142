"""Optimisers and schedules follow torch's trajectory, eagerly and replayed."""

import copy
import pickle
import warnings

import numpy as np
import pytest
import torch

import fastad

STEPS = 20
TOLERANCES = {"float64": 1e-11, "float32": 2e-5}
CONFIGURATIONS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True, "foreach": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.6), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("Adam", {"betas": (0.0, 0.9), "maximize": True, "fused": True}),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("AdamW", {}),
    ("AdamW", {"betas": (0.5, 0.6), "weight_decay": 0.3, "amsgrad": True, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "eps": 1e-3, "weight_decay": 0.1, "maximize": True}),
    ("RMSprop", {"momentum": 0.5, "centered": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("RAdam", {}),
    ("RAdam", {"betas": (0.5, 0.8), "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("NAdam", {"momentum_decay": 0.1, "weight_decay": 0.1}),
    ("Adamax", {"betas": (0.5, 0.6), "eps": 1e-3, "weight_decay": 0.1, "maximize": True}),
    ("Adadelta", {"rho": 0.5, "eps": 1e-3, "weight_decay": 0.1}),
]
SCHEDULES = [
    ("ConstantLR", {"factor": 0.4, "total_iters": 7}),
    ("CosineAnnealingWarmRestarts", {"T_0": 4, "T_mult": 2, "eta_min": 1e-3}),
    ("StepLR", {"step_size": 3, "gamma": 0.5}),
    ("MultiStepLR", {"milestones": [2, 5, 5, 11], "gamma": 0.5}),
    ("ExponentialLR", {"gamma": 0.9}),
    ("CosineAnnealingLR", {"T_max": 6, "eta_min": 1e-3}),
    ("LinearLR", {"start_factor": 0.2, "end_factor": 0.9, "total_iters": 8}),
    ("LambdaLR", {"lr_lambda": [lambda epoch: 1 / (1 + epoch), lambda epoch: epoch % 3]}),
]

each_optimizer = pytest.mark.parametrize(("name", "options"), CONFIGURATIONS, ids=str)
each_schedule = pytest.mark.parametrize(("name", "options"), SCHEDULES, ids=dict(SCHEDULES))
eager_and_compiled = pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])


@pytest.fixture(autouse=True)
def exact_counts_in_torch():
    """It keeps NAdam's product of momenta in the default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


class Fit:
    """A matrix and a scalar in groups of their own, and a parameter that never gets a gradient."""

    def __init__(self, library, name="Adam", dtype="float64", **options):
        rng = np.random.default_rng(0)
        self.library, self.dtype = library, dtype
        self.params = [
            library.tensor(rng.normal(size=shape).astype(dtype), requires_grad=True)
            for shape in [(3, 2), (), (2,)]
        ]
        groups = [{"params": self.params[:1]}, {"params": self.params[1:], "lr": 0.02}]
        kind = getattr(library.optim, name) if isinstance(name, str) else name(library)
        self.optimizer = kind(groups, **{"lr": 0.05, **options})

    def batch(self, seed):
        values = np.random.default_rng(seed).normal(size=(3, 2))
        return self.library.tensor(values.astype(self.dtype))

    def loss(self, x):
        return ((self.params[0] * x + self.params[1] - 1) ** 2).mean()

    def step(self, x):
        self.optimizer.zero_grad()
        self.loss(x).backward()
        self.optimizer.step()

    def step_then_clear(self, x):
        self.loss(x).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def step_keeping_grads(self, x):
        self.optimizer.zero_grad(set_to_none=False)
        self.loss(x).backward()
        self.optimizer.step()

    def step_by_closure(self, x):
        def closure():
            self.optimizer.zero_grad()
            (loss := self.loss(x)).backward()
            return loss

        with self.library.no_grad():
            return self.optimizer.step(closure).detach()


def assert_same(found, expected, tolerance=1e-11):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[key] for key in expected], list(expected.values())
    if isinstance(expected, list | tuple):
        for got, wanted in zip(found, expected, strict=True):
            assert_same(got, wanted, tolerance)
    elif expected is None or isinstance(expected, bool | str):
        assert found == expected
    else:
        got, wanted = (x.detach() if hasattr(x, "detach") else x for x in (found, expected))
        assert np.shape(got) == np.shape(wanted)
        np.testing.assert_allclose(np.asarray(got), np.asarray(wanted), tolerance, tolerance / 10)


class Race:
    """The same fit in both libraries, compared after each step."""

    def __init__(self, compiled, *args, method="step", **options):
        self.ours, self.theirs = self.fits = [Fit(lib, *args, **options) for lib in (fastad, torch)]
        self.step, self.their_step = (getattr(fit, method) for fit in self.fits)
        self.step = fastad.compile(self.step, strict=True) if compiled else self.step

    def run(self, steps=STEPS, before_step=lambda optimizer, number: None):
        for number in range(steps):
            for fit in self.fits:
                before_step(fit.optimizer, number)
            found = self.step(self.ours.batch(number))
            assert_same(found, self.their_step(self.theirs.batch(number)))
            assert_same(self.ours.params, self.theirs.params, TOLERANCES[self.ours.dtype])

    def assert_recordings(self, most):
        assert not hasattr(self.step, "recordings") or 1 <= self.step.recordings <= most


@each_optimizer
@eager_and_compiled
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_trajectory_and_state(name, options, dtype, compiled):
    race = Race(compiled, name, dtype, **options)
    race.run()
    race.assert_recordings(2)
    found, expected = (fit.optimizer.state_dict() for fit in race.fits)
    if name == "Adagrad":  # torch's has state even for the parameter without a gradient
        del expected["state"][2]
    assert_same(found, expected, TOLERANCES[dtype])
    assert repr(race.ours.optimizer) == repr(race.theirs.optimizer)


@eager_and_compiled
@pytest.mark.parametrize("method", ["step_then_clear", "step_keeping_grads", "step_by_closure"])
def test_the_usual_orders_of_a_step(method, compiled):
    race = Race(compiled, method=method)
    race.run(6)
    race.assert_recordings(2)


@eager_and_compiled
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("SGD", {"momentum": [0.9, 0.5, 0, 0.7], "dampening": [0, 0.5], "weight_decay": [0, 1]}),
        ("Adam", {"betas": [(0.9, 0.99), [0.5, 0.8], (0, 0.9)], "weight_decay": [0, 0, 0.1, 1]}),
        ("AdamW", {"eps": [1e-8, 1e-2, 1], "weight_decay": [0.1, 0]}),
        ("RMSprop", {"alpha": [0.9, 0.5], "momentum": [0.5, 0.9, 0.0]}),
        ("Adagrad", {"lr_decay": [0, 0.5]}),
    ],
)
def test_changing_a_hyperparameter_records_nothing(name, values, compiled):
    def change(optimizer, number):
        for key, choices in {"lr": [0.1, 0.01, 0, np.float64(0.25)], **values}.items():
            optimizer.param_groups[0][key] = choices[number % len(choices)]

    race = Race(compiled, name)
    race.run(12, change)
    race.assert_recordings(2)


def test_a_float_argument_sets_a_hyperparameter_in_replay():
    ours, theirs = Fit(fastad), Fit(torch)

    def step(fit, x, rate):
        fit.optimizer.param_groups[0]["lr"] = rate / 2
        fit.optimizer.param_groups[1]["betas"] = (rate, 0.9)
        fit.step(x)

    compiled = fastad.compile(step, strict=True)
    for number in range(6):
        compiled(ours, ours.batch(number), rate := 0.5 / (1 + number))
        step(theirs, theirs.batch(number), rate)
        assert_same(ours.optimizer.state_dict(), theirs.optimizer.state_dict())
        assert_same(ours.params, theirs.params)
    assert compiled.recordings == 2


def test_a_hyperparameter_that_the_user_reads_is_never_stale():
    group = Fit(fastad).optimizer.param_groups[0]
    read = fastad.compile(lambda: group["lr"], strict=True)
    for rate in (0.5, 1.0, 1, 0.5):
        group["lr"] = rate
        assert repr(read()) == repr(read()) == repr(rate)
    assert read.recordings == 3


def set_a_flag(optimizer):
    optimizer.param_groups[0]["maximize"] = True


def start_momentum(optimizer):
    optimizer.param_groups[0]["momentum"] = 0.9


def replace_the_groups(optimizer):
    optimizer.param_groups = [{**group, "lr": 0.2} for group in optimizer.param_groups]


def append_a_plain_group(optimizer):
    optimizer.param_groups.append({**optimizer.param_groups.pop(0), "lr": 0.2})


def move_a_parameter(optimizer):
    optimizer.add_param_group({"params": optimizer.param_groups[1]["params"].pop(0), "lr": 0.2})


def forget_the_state(optimizer):
    optimizer.state.clear()


def replace_a_buffer(optimizer):
    state = optimizer.state[optimizer.param_groups[0]["params"][0]]
    state["square_avg"] = state["square_avg"] + 1


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("SGD", set_a_flag),
        ("SGD", start_momentum),
        ("SGD", replace_the_groups),
        ("SGD", append_a_plain_group),
        ("SGD", move_a_parameter),
        ("RMSprop", forget_the_state),
        ("RMSprop", replace_a_buffer),
    ],
)
def test_other_changes_record_again(name, change):
    race = Race(True, name)
    race.run(4)
    for fit in race.fits:
        change(fit.optimizer)
    race.run(4)
    race.assert_recordings(4)
    race.run(2, lambda optimizer, number: optimizer.param_groups[-1].update(lr=0.03))
    race.assert_recordings(5)


@eager_and_compiled
def test_a_tensor_as_the_rate_stays_the_users_own(compiled):
    race = Race(compiled)
    rates = [fit.library.tensor(0.1, dtype=fit.library.float64) for fit in race.fits]
    schedules = []
    for fit, rate in zip(race.fits, rates, strict=True):
        fit.optimizer.param_groups[0]["lr"] = rate
        schedules.append(fit.library.optim.lr_scheduler.ExponentialLR(fit.optimizer, 0.5))
    for _ in range(4):
        race.run(1)
        for schedule in schedules:
            schedule.step()
    race.assert_recordings(2)
    assert_same(*rates)
    assert_same(*(schedule.base_lrs for schedule in schedules))


def sign_descent(library):
    class SignDescent(library.optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, {"lr": lr, "repeats": 2})

        @library.no_grad()
        def step(self, closure=None):
            for group in self.param_groups:
                for param in [each for each in group["params"] if each.grad is not None]:
                    state = self.state[param]
                    if not state:
                        state["trend"] = library.zeros_like(param)
                    for _ in range(group["repeats"]):
                        state["trend"].mul_(0.5).add_(param.grad.sign())
                    param.add_(state["trend"], alpha=-group["lr"])

    return SignDescent


@eager_and_compiled
def test_a_users_own_optimizer(compiled):
    race = Race(compiled, sign_descent)
    race.run(5)
    race.assert_recordings(2)
    race.run(5, lambda optimizer, number: optimizer.param_groups[0].update(lr=0.01, repeats=3))
    race.assert_recordings(3)
    assert_same(*(fit.optimizer.state_dict() for fit in race.fits))


def as_arrays(value):
    if isinstance(value, dict):
        return {key: as_arrays(item) for key, item in value.items()}
    return value.numpy().copy() if isinstance(value, torch.Tensor) else value


@pytest.mark.parametrize(("name", "options"), [CONFIGURATIONS[i] for i in (1, 4, 7, 11, 13)])
@pytest.mark.parametrize("convert", [copy.copy, as_arrays])
def test_resuming_from_torchs_state_dict(name, options, convert):
    race = Race(False, name, **options)
    for number in range(3):
        race.their_step(race.theirs.batch(number))
    race.theirs.optimizer.param_groups[1]["lr"] = 0.007
    race.ours.optimizer.load_state_dict(convert(race.theirs.optimizer.state_dict()))
    for ours, theirs in zip(race.ours.params, race.theirs.params, strict=True):
        ours.data.copy_(theirs.detach().numpy())
    race.run(4)


def test_loading_into_a_running_optimizer_records_nothing():
    race = Race(True)
    race.run(3)
    saved = race.ours.optimizer.state_dict(), copy.deepcopy(race.theirs.optimizer.state_dict())
    for _ in range(2):
        race.run(3, lambda optimizer, number: optimizer.param_groups[0].update(lr=0.3))
        for fit, state_dict in zip(race.fits, saved, strict=True):
            fit.optimizer.load_state_dict(copy.deepcopy(state_dict))
        race.run(2)
    race.assert_recordings(2)


def test_loaded_state_takes_the_parameters_dtype_and_counts_exactly():
    source, fit = Fit(fastad), Fit(fastad, "AdamW", "float32")
    source.step(source.batch(0))
    saved = source.optimizer.state_dict()
    saved["state"][0]["step"] = 2**24
    saved["state"][1]["step"] = np.array(2**24, np.float32)
    fit.optimizer.load_state_dict(saved)
    fit.step(fit.batch(0))
    assert fit.optimizer.param_groups[0]["decoupled_weight_decay"] is True
    for state in fit.optimizer.state.values():
        assert (state["step"].item(), state["exp_avg"].dtype) == (2**24 + 1, fastad.float32)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_its_own_parameters_state_and_rates(duplicate):
    race = Race(True, dtype="float32")
    race.run(3)
    original = race.ours.optimizer
    before = original.state_dict()
    race.ours.params, race.ours.optimizer = duplicate((race.ours.params, original))
    race.run(5, lambda optimizer, number: optimizer.param_groups[0].update(lr=0.01 * number))
    race.assert_recordings(3)
    assert_same(original.state_dict(), before, 0)


def test_named_parameters():
    found, expected = (
        library.optim.SGD([("w", library.ones(1)), ("b", library.ones(1))]).state_dict()
        for library in (fastad, torch)
    )
    assert found == expected


@eager_and_compiled
def test_no_decay_leaves_an_infinite_parameter_infinite(compiled):
    logits = fastad.tensor([-np.inf, 1.0], requires_grad=True)
    logits.grad = fastad.tensor([0.0, 1.0])
    step = fastad.optim.SGD([logits], lr=0.25).step
    step = fastad.compile(step, strict=True) if compiled else step
    for _ in range(3):
        step()
    assert logits.tolist() == [-np.inf, 0.25]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda optim, w: optim.SGD(w),
        lambda optim, w: optim.SGD([]),
        lambda optim, w: optim.SGD([1.0]),
        lambda optim, w: optim.SGD([w * 2]),
        lambda optim, w: optim.SGD([{"params": {w}}]),
        lambda optim, w: optim.SGD([{"lr": 1}]),
        lambda optim, w: optim.SGD([{"params": w}, {"params": w}]),
        lambda optim, w: optim.SGD([("w", w), w.detach()]),
        lambda optim, w: optim.SGD([("w", w)]).add_param_group({"params": w.detach()}),
        lambda optim, w: optim.SGD([w]).add_param_group([w]),
        lambda optim, w: optim.SGD([w], lr=-1),
        lambda optim, w: optim.SGD([w], lr=w),
        lambda optim, w: optim.SGD([w], momentum=-1),
        lambda optim, w: optim.SGD([w], nesterov=True),
        lambda optim, w: optim.SGD([w], momentum=0.9, dampening=0.1, nesterov=True),
        lambda optim, w: optim.Adam([w], lr=np.nan),
        lambda optim, w: optim.Adam([w], betas=(0.9, 1.0)),
        lambda optim, w: optim.Adam([w], eps=-1),
        lambda optim, w: optim.Adam([w], fused=True, foreach=True),
        lambda optim, w: optim.AdamW([w], weight_decay=-1),
        lambda optim, w: optim.RMSprop([w], alpha=-1),
        lambda optim, w: optim.Adagrad([w], lr_decay=-1),
        lambda optim, w: optim.RAdam([w], betas=(1.0, 0.9)),
        lambda optim, w: optim.NAdam([w], momentum_decay=-1),
        lambda optim, w: optim.Adamax([w], eps=-1),
        lambda optim, w: optim.Adadelta([w], rho=1.5),
        lambda optim, w: optim.LBFGS([w], lr=-1),
        lambda optim, w: optim.LBFGS([{"params": w}, {"params": w.detach()}]),
        lambda optim, w: optim.lr_scheduler.ConstantLR(optim.SGD([w]), 2),
        lambda optim, w: optim.lr_scheduler.CosineAnnealingWarmRestarts(optim.SGD([w]), 0),
        lambda optim, w: optim.lr_scheduler.OneCycleLR(optim.SGD([w]), 1.0, epochs=3),
        lambda optim, w: optim.lr_scheduler.OneCycleLR(optim.SGD([w]), [1.0, 2.0], 9),
        lambda optim, w: optim.lr_scheduler.OneCycleLR(optim.Adagrad([w]), 1.0, 9),
        lambda optim, w: optim.lr_scheduler.SequentialLR(optim.SGD([w]), [], []),
        lambda optim, w: optim.Optimizer([w], {}).step(),
        lambda optim, w: optim.SGD([w]).load_state_dict(optim.SGD([w, w.detach()]).state_dict()),
        lambda optim, w: optim.lr_scheduler.StepLR(w, 1),
        lambda optim, w: optim.lr_scheduler.StepLR(optim.SGD([w]), 1, last_epoch=3),
        lambda optim, w: optim.lr_scheduler.LinearLR(optim.SGD([w]), start_factor=0),
        lambda optim, w: optim.lr_scheduler.LambdaLR(optim.SGD([w]), [abs, abs]),
        lambda optim, w: optim.lr_scheduler.ReduceLROnPlateau(optim.SGD([w]), "least"),
        lambda optim, w: optim.lr_scheduler.ReduceLROnPlateau(optim.SGD([w]), min_lr=[0, 0]),
    ],
)
def test_mistakes_raise_torchs_kind_of_error(mistake):
    with pytest.raises(Exception) as expected:
        mistake(torch.optim, torch.ones(2, requires_grad=True))
    with pytest.raises(expected.type):
        mistake(fastad.optim, fastad.ones(2, requires_grad=True))


def test_a_differentiable_step_is_refused():
    with pytest.raises(NotImplementedError, match="differentiable"):
        fastad.optim.Adam([fastad.ones(1)], differentiable=True)


def schedule_of(fit, name, options, **more):
    return getattr(fit.library.optim.lr_scheduler, name)(fit.optimizer, **options, **more)


@each_schedule
def test_a_schedule_follows_torch_and_records_nothing(name, options):
    race = Race(True, "SGD")
    schedules = [schedule_of(fit, name, options) for fit in race.fits]
    for epoch in range(STEPS):
        race.run(1)
        for schedule in schedules:
            if epoch == 3:  # most schedules carry on from a manual change
                schedule.optimizer.param_groups[0]["lr"] *= 0.7
            schedule.step()
        assert_same(*(schedule.get_last_lr() for schedule in schedules))
    race.assert_recordings(1)


@each_schedule
@pytest.mark.filterwarnings("ignore:Detected call of|The epoch parameter")
def test_a_schedule_resumes_and_jumps_as_torchs_does(name, options):
    def rates(library):
        first = schedule_of(Fit(library), name, options)
        for _ in range(5):
            first.step()
        loaded = schedule_of(Fit(library), name, options)
        loaded.optimizer.load_state_dict(first.optimizer.state_dict())
        loaded.load_state_dict(pickle.loads(pickle.dumps(first.state_dict())))
        (fit := Fit(library)).optimizer.load_state_dict(first.optimizer.state_dict())
        for schedule in (loaded, schedule_of(fit, name, options, last_epoch=5)):
            for epoch in (None, None, None, 2, 13, None):
                yield schedule.get_last_lr()
                schedule.step(epoch)

    assert_same(list(rates(fastad)), list(rates(torch)))


@pytest.mark.parametrize(
    "options",
    [
        {"patience": 1, "factor": 0.5, "min_lr": [0.02, 0], "threshold": 0.3},
        {"mode": "max", "patience": 0, "cooldown": 2, "threshold": 0.5, "eps": 1e-3},
        {"mode": "max", "patience": 2, "threshold_mode": "abs", "threshold": 1, "min_lr": 1e-3},
    ],
)
def test_rates_fall_on_a_plateau_as_in_torch(options):
    def rates(library):
        fit, state = Fit(library), {}
        for metric in 5 + 4 * np.sin(np.arange(STEPS)) * np.linspace(0, 1, STEPS):
            schedule = schedule_of(fit, "ReduceLROnPlateau", options)
            if state:
                schedule.load_state_dict(state)
            schedule.step(library.tensor(metric))
            state = schedule.state_dict()
            yield schedule.get_last_lr(), [group["lr"] for group in fit.optimizer.param_groups]

    assert_same(list(rates(fastad)), list(rates(torch)))


def test_a_schedule_stepped_inside_a_compiled_function_is_right():
    ours, theirs = Fit(fastad, "SGD"), Fit(torch, "SGD")
    schedules = [schedule_of(fit, "StepLR", {"step_size": 3}) for fit in (ours, theirs)]

    def step(fit, schedule, x):
        fit.step(x)
        schedule.step()

    compiled = fastad.compile(step)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for number in range(40):
            compiled(ours, schedules[0], ours.batch(number))
            step(theirs, schedules[1], theirs.batch(number))
    assert_same(ours.params, theirs.params)
    assert schedules[0].last_epoch == 40
    assert [warning.category for warning in caught] == [fastad.ReplayWarning]


def one_cycle(**options):
    return lambda schedules, optimizer, **more: schedules.OneCycleLR(
        optimizer, [0.1, 0.2], STEPS, **options, **more
    )


def warm_up_then_restarts(schedules, optimizer, **more):
    parts = [
        schedules.LinearLR(optimizer, 0.1, total_iters=3),
        schedules.StepLR(optimizer, 2, 0.5),
        schedules.CosineAnnealingWarmRestarts(optimizer, 3),
    ]
    return schedules.SequentialLR(optimizer, parts, [3, 9], **more)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("SGD", one_cycle(anneal_strategy="linear", three_phase=True)),
        ("Adam", one_cycle(pct_start=0.45, base_momentum=[0.5, 0.6])),
        ("SGD", warm_up_then_restarts),
    ],
)
def test_a_schedule_of_several_phases_follows_torch_and_records_nothing(name, make):
    race = Race(True, name)
    ours, theirs = (make(fit.library.optim.lr_scheduler, fit.optimizer) for fit in race.fits)
    for epoch in range(STEPS):
        race.run(1)
        ours.step(), theirs.step()
        assert_same(ours.get_last_lr(), theirs.get_last_lr())
        if epoch == 5:
            ours.load_state_dict(copy.deepcopy(theirs.state_dict()))
    race.assert_recordings(2)


def test_warm_restarts_take_fractional_epochs():
    def rates(library):
        schedule = schedule_of(Fit(library), "CosineAnnealingWarmRestarts", {"T_0": 2, "T_mult": 2})
        for epoch in np.arange(0, 16, 0.75):
            schedule.step(epoch)
            yield schedule.get_last_lr()

    assert_same(list(rates(fastad)), list(rates(torch)))


def two_at_once(schedules, optimizer):
    return [schedules.LinearLR(optimizer, 0.1, total_iters=8), schedules.ConstantLR(optimizer, 0.5)]


def settings_for(epochs, optimizer, schedules):
    found = []
    for _ in range(epochs):
        found.append([(group["lr"], group["betas"]) for group in optimizer.param_groups])
        for schedule in schedules:
            schedule.step()
    return found


@pytest.mark.parametrize("loads_first", [False, True])
@pytest.mark.parametrize(
    "make",
    [two_at_once, lambda *a: [one_cycle()(*a)], lambda *a: [warm_up_then_restarts(*a)]],
    ids=["two", "cycle", "sequence"],
)
def test_a_checkpoint_resumes_whether_the_schedule_is_made_before_or_after_loading(
    make, loads_first
):
    first, second = (Fit(fastad).optimizer for _ in range(2))
    schedules = make(fastad.optim.lr_scheduler, first)
    settings_for(4, first, schedules)
    if loads_first:
        second.load_state_dict(first.state_dict())
    resumed = make(fastad.optim.lr_scheduler, second)
    if not loads_first:
        second.load_state_dict(first.state_dict())
    for new, old in zip(resumed, schedules, strict=True):
        new.load_state_dict(old.state_dict())
    assert_same(settings_for(9, second, resumed), settings_for(9, first, schedules))


@pytest.mark.parametrize("steps", [4, 5], ids=["saved before the step", "saved after it"])
def test_resuming_by_last_epoch_on_a_milestone_decays_once(steps):
    first, second = Fit(fastad), Fit(fastad)
    settings_for(steps, first.optimizer, [schedule_of(first, "StepLR", {"step_size": 5})])
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    resumed = schedule_of(second, "StepLR", {"step_size": 5}, last_epoch=4)
    assert_same(resumed.get_last_lr(), [0.005, 0.002])


@pytest.mark.parametrize("mode", ["min", "max"])
def test_a_negative_metric_that_stays_the_same_is_a_plateau(mode):
    schedule = schedule_of(Fit(fastad), "ReduceLROnPlateau", {"mode": mode, "patience": 2})
    for _ in range(7):
        schedule.step(-5.0)
    assert_same(schedule.get_last_lr(), [5e-4, 2e-4])
