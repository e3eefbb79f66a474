"""Optimizers against their textbook formulas, in float64."""

import math

import numpy as np
import pytest

from sockeye_lite import InputError
from sockeye_lite.core.backend import mx
from sockeye_lite.core.workers import Workers
from sockeye_lite.model.parameters import Parameter, Role
from sockeye_lite.model.weights import Layout
from sockeye_lite.ops import choose_operators
from sockeye_lite.training import OPTIMIZERS
from sockeye_lite.training.settings import TrainingSettings
from sockeye_lite.training.weight_update import WeightUpdate
from tests.toy import assert_close

LAYOUT = Layout(
    [
        Parameter("wide", (6, 10), Role.MATRIX),
        Parameter("tall", (9, 4), Role.MATRIX),
        Parameter("table", (700, 100), Role.TABLE),
        Parameter("bias", (5,), Role.VECTOR),
    ]
)
RATE, DECAY, STEPS = 0.01, 0.1, 4


def adam_direction(state, gradient, step):
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * gradient
    state["v"] = 0.999 * state.get("v", 0) + 0.001 * gradient**2
    return state["m"] / (1 - 0.9**step) / (np.sqrt(state["v"] / (1 - 0.999**step)) + 1e-8)


def muon_direction(state, gradient):
    state["m"] = 0.9 * state.get("m", 0) + gradient
    left, singular, right = np.linalg.svd(gradient + 0.9 * state["m"], full_matrices=False)
    singular /= np.linalg.norm(singular, 4)
    for _ in range(5):
        singular = 3.4445 * singular - 4.775 * singular**3 + 2.0315 * singular**5
    return 0.2 * math.sqrt(max(gradient.shape)) * (left * singular) @ right


def textbook_direction(optimizer, name, state, weight, gradient, step):
    pull = 0 if name == "bias" else DECAY * weight
    if optimizer == "adam":
        return adam_direction(state, gradient + pull, step)
    if optimizer == "sgd":
        state["m"] = 0.9 * state.get("m", 0) + gradient + pull
        return state["m"]
    if optimizer == "adagrad":
        state["sum"] = state.get("sum", 0) + (gradient + pull) ** 2
        return (gradient + pull) / np.sqrt(state["sum"] + 1e-7)
    if optimizer == "muon" and name in ("wide", "tall"):
        return muon_direction(state, gradient) + pull
    assert optimizer in ("adamw", "muon"), f"{optimizer} has no formula yet"
    return adam_direction(state, gradient, step) + pull


def optimize(native=None, **options):
    """The gradients, the weights before and after each step, and the weight_update itself."""
    random = np.random.default_rng(0)
    weights, *gradients = np.zeros((1 + STEPS, LAYOUT.size), np.float32)
    for flat in (weights, *gradients):
        LAYOUT.fill(flat, {each.name: random.standard_normal(each.shape) for each in LAYOUT.parameters})
    settings = TrainingSettings.pick(options)
    weight_update = WeightUpdate(
        LAYOUT, weights, Workers([mx.cpu(0), mx.cpu(1)], 2), native, settings.optimizer, settings.update_rule
    )
    path = [weights.astype(float)]
    for update, gradient in enumerate(gradients, 1):
        assert weight_update.step(4 * gradient, 1 / 4, RATE, update) == pytest.approx(
            np.linalg.norm(gradient), rel=1e-4
        )
        path.append(weights.astype(float))
    return np.array(gradients, float), np.array(path), weight_update


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd", "adagrad", "muon"])
def test_optimizer_follows_its_formula(optimizer):
    momentum = 0.9 if OPTIMIZERS[optimizer].default_momentum is not None else None
    gradients, path, _ = optimize(optimizer=optimizer, weight_decay=DECAY, momentum=momentum)
    for name, weight in LAYOUT.split(path[0]).items():
        state = {}
        for step, gradient in enumerate(gradients, 1):
            weight = weight - RATE * textbook_direction(
                optimizer, name, state, weight, LAYOUT.split(gradient)[name], step
            )
        assert_close({name: weight}, {name: LAYOUT.split(path[-1])[name]}, 2e-5)


@pytest.mark.parametrize(
    ("kind", "clip"), [("abs", lambda g: g.clip(-0.5, 0.5)), ("norm", lambda g: 0.5 * g / np.linalg.norm(g))]
)
def test_clipping(kind, clip):
    gradients, path, _ = optimize(optimizer="sgd", gradient_clipping_type=kind, gradient_clipping_threshold=0.5)
    np.testing.assert_allclose(path[0] - path[1], RATE * clip(gradients[0]), atol=3e-7)


def test_groups_have_their_own_rate_and_decay():
    groups = ["^wide$:rate=2", "bias|wide:rate=0.5,decay=3"]
    gradients, path, _ = optimize(optimizer="sgd", weight_decay=DECAY, parameter_groups=groups)
    gradient, before, after = map(LAYOUT.split, (gradients[0], path[0], path[1]))
    for name, (factor, decay) in {"wide": (2, DECAY), "bias": (0.5, 3), "tall": (1, DECAY)}.items():
        np.testing.assert_allclose(
            before[name] - after[name], factor * RATE * (gradient[name] + decay * before[name]), atol=1e-6
        )
    with pytest.raises(InputError, match="'nothing' matches no"):
        optimize(parameter_groups=["nothing:rate=2"])


def test_momentum_follows_its_schedule():
    gradients, path, _ = optimize(optimizer="sgd", momentum="1:0.2,3:0.8")
    velocity = 0
    for gradient, momentum in zip(gradients, [0.2, 0.5, 0.8, 0.8], strict=True):
        velocity = momentum * velocity + gradient
    np.testing.assert_allclose(path[-2] - path[-1], RATE * velocity, atol=1e-6)


def test_the_moving_average_weighs_each_step_and_leaves_the_path_alone():
    _, path, weight_update = optimize(ema_decay=0.5)
    np.testing.assert_allclose(weight_update.average, np.average(path[1:], axis=0, weights=[1, 2, 4, 8]), atol=1e-5)
    np.testing.assert_array_equal(path, optimize()[1])


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "muon"])
@pytest.mark.parametrize(
    "options",
    [
        {"weight_decay": DECAY, "parameter_groups": ["tall:rate=3,decay=0.5"], "momentum": "0:0.5,3:0.9"},
        {"gradient_clipping_type": "abs", "gradient_clipping_threshold": 0.3, "ema_decay": 0.7},
        {"gradient_clipping_type": "norm", "adam_beta2": 0.9, "adam_epsilon": 0.01},
    ],
)
def test_the_native_step_agrees_with_numpy(optimizer, options):
    native = choose_operators("native", mx.cpu()).updates
    results = []
    for _, path, update in (optimize(each, optimizer=optimizer, **options) for each in (None, native)):
        results.append({"weights": path[-1], "average": path[0] if update.average is None else update.average})
    assert_close(*results, 1e-5)


def test_a_plugin_that_changes_adam_keeps_its_own_step(monkeypatch):
    class Standstill(OPTIMIZERS["adam"]):
        def step(self, *_):
            pass

    monkeypatch.setattr("sockeye_lite.training.weight_update.OPTIMIZERS", {"adam": Standstill})
    _, path, _ = optimize(choose_operators("native", mx.cpu()).updates)
    np.testing.assert_array_equal(path[0], path[-1])
