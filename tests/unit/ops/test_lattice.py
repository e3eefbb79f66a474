"""The transducer's lattice against a sum over every sequence of edits."""

import numpy as np
import pytest

from sockeye_lite.core.backend import mx
from sockeye_lite.ops import Packing, Rows, choose_operators
from sockeye_lite.ops.lattice import COPY, DELETE, INSERT, REPLACE, Cells, Choices, Written
from tests.unit.ops.test_operators import normal, run

WORDS, END = 5, 4


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


def by_enumeration(logits, source, copyable, target, row=0, place=0):
    if row == len(target):
        return 1
    cell, is_last = logits[row, place].astype(float), place == len(source) - 1
    cell[[WORDS + REPLACE, WORDS + DELETE]] -= 1e3 * is_last
    cell[WORDS + COPY] -= 1e3 * (1 - copyable[place])
    token, actions = softmax(cell[:WORDS])[target[row]], softmax(cell[WORDS:])

    def rest(rows, places):
        return by_enumeration(logits, source, copyable, target, row + rows, place + places)

    copies = actions[COPY] * (source[place] == target[row])
    if is_last:
        return actions[INSERT] * token * rest(1, 0) + copies * (row == len(target) - 1)
    return (
        actions[INSERT] * token * rest(1, 0)
        + (actions[REPLACE] * token + copies) * rest(1, 1)
        + actions[DELETE] * rest(0, 1)
    )


def loss_of(logits, letters, copyable, target, kernels, features=0):
    source = Packing(np.array([features + len(letters)]), features=np.array([features]))
    rows = Packing(np.array([len(target)]))
    choices = Choices(mx.sym.var("logits"), Rows("cells", training=True).input("by_cell"), mx.sym.var("copyable"))
    written = Written(*map(mx.sym.var, Written._fields))
    sides = Rows("target", training=True, longest=len(target)), Rows("source", training=True)
    total = choose_operators(kernels, mx.cpu()).lattice_loss(choices, written, *sides, WORDS, 0)[0]
    return run(
        total,
        {"logits": logits},
        **{"source": source, "target": rows, "cells": Cells(source, rows), "labels": target},
        copyable=np.pad(copyable, (features, 0))[:, None],
        generable=np.ones((len(target), 1), np.float32),
        matches=np.pad(target[:, None] == letters, ((0, 0), (features, 0))).astype(np.float32),
    )


@pytest.mark.parametrize("kernels", ["native", "reference"])
@pytest.mark.parametrize("features", [0, 2])
def test_the_loss_sums_over_all_edits(kernels, features):
    letters, copyable, target = np.array([0, 1, 2, 1, END]), np.float32([1, 1, 0, 1, 1]), np.int32([1, 2, 3, 1, END])
    logits = normal(logits=(len(target) * len(letters), WORDS + 4))["logits"]
    found = loss_of(logits, letters, copyable, target, kernels, features)
    expected = by_enumeration(logits.reshape(len(target), len(letters), -1), letters, copyable, target)
    assert found["output"] == pytest.approx(-np.log(expected), rel=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_a_model_that_is_sure_and_wrong_has_a_finite_gradient(seed):
    chance = np.random.default_rng(seed)
    letters, target = (np.int32([*chance.integers(END, size=30), END]) for _ in range(2))
    logits = 30 * chance.standard_normal((len(target) * len(letters), WORDS + 4), np.float32)
    found = loss_of(logits, letters, np.ones(len(letters), np.float32), target, "native")
    assert np.isfinite(found["output"]) and np.isfinite(found["logits"]).all()
