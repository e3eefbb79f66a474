"""Schedules against their textbook formulas."""

import math

import pytest

from sockeye_lite.lr_scheduler import SCHEDULERS, RunLength, create_scheduler


def warm(t):
    return (t + 1) / 11 if t < 10 else math.inf


FACTORS = {
    "constant": lambda t: min(warm(t), 1),
    "plateau-reduce": lambda t: min(warm(t), 1),
    "fixed-rate-inv-t": lambda t: min(warm(t), 1 / (1 + t / 50)),
    "fixed-rate-inv-sqrt-t": lambda t: min(warm(t), (1 + 3 * t / 50) ** -0.5),
    "noam": lambda t: 10**0.5 * min(t**-0.5, t * 10**-1.5),
    "linear-decay": lambda t: min(warm(t), 1, (101 - t) / 70),
    "cosine": lambda t: min(warm(t), (1 + math.cos(math.pi * max(0, t - 11) / 90)) / 2),
    "fixed-step": lambda t: 4 if t <= 30 else 2,
}


@pytest.mark.parametrize("name", list(SCHEDULERS))
def test_schedule_follows_its_formula(name):
    own = {"learning_rate_schedule": "2:30,1:70"} if name == "fixed-step" else {"learning_rate_warmup": 10}
    schedule = create_scheduler(
        {"learning_rate_scheduler_type": name, "initial_learning_rate": 0.5, **own}, RunLength(100, 5)
    )
    assert [schedule(t) for t in range(1, 101)] == pytest.approx([0.5 * FACTORS[name](t) for t in range(1, 101)])


def test_a_plateau_cuts_the_rate_and_restarts_its_count():
    schedule, rates = create_scheduler({"initial_learning_rate": 1, "learning_rate_reduce_num_not_improved": 2}), []
    for improved in (True, False, True, False, False, False, False):
        schedule.on_checkpoint(improved)
        rates.append(schedule(1))
    assert rates == pytest.approx([1, 1, 1, 1, 0.7, 0.7, 0.49])
