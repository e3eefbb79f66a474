import numpy as np
import pytest

from sockeye_lite.core.backend import mx
from sockeye_lite.core.workers import Workers
from sockeye_lite.model.parameters import Parameter, Role
from sockeye_lite.model.weights import Layout
from sockeye_lite.training.distributed.communicator import Communicator
from sockeye_lite.training.distributed.compression import create_compressor
from sockeye_lite.training.distributed.gradient_sum import GradientSum
from sockeye_lite.training.distributed.shards import Shards, WorkerLayout

LAYOUT = Layout([Parameter("weight", (640, 128), Role.MATRIX)])


class Senders:
    def __init__(self, count, **params):
        self._gradients = [mx.nd.zeros(LAYOUT.size) for _ in range(count)]
        workers = Workers([mx.cpu(0), mx.cpu(1)], 2)
        self._shards = Shards(WorkerLayout([count], [count]), count, Communicator(), compresses=True)
        compressor = create_compressor(params)
        self.sum = GradientSum(self._gradients, LAYOUT, workers, Communicator(), self._shards, compressor, None)

    def send(self, values):
        for gradient, own in zip(self._gradients, values, strict=True):
            gradient[:] = own
        self.sum.take(self._shards.own)
        return self.sum().copy()


def gradients(steps, senders=2):
    return np.random.default_rng(0).standard_normal((steps, senders, LAYOUT.size), np.float32)


def test_two_bits_equal_mxnets_device_store_value_for_value():
    store = mx.kv.create("device")
    store.set_gradient_compression({"type": "2bit", "threshold": 0.5})
    store.init(0, theirs := mx.nd.zeros(LAYOUT.size))
    senders = Senders(2, type="2bit", threshold=0.5)
    for step in gradients(5):
        step[:, :4] = [0.2, 0.5, 3, -0.5]  # at the threshold exactly, too
        store.push(0, [mx.nd.array(each, mx.cpu(number)) for number, each in enumerate(step)])
        store.pull(0, theirs)
        np.testing.assert_array_equal(senders.send(step), theirs.asnumpy())
    assert senders.sum.bytes_per_update == LAYOUT.size // 16 * 4


@pytest.mark.parametrize(("kind", "shrinks", "error"), [("2bit", 14, 0.2), ("bf16", 2, 0.001)])
def test_what_is_sent_catches_up_with_the_gradient_at_any_scale(kind, shrinks, error):
    senders, steps = Senders(2, type=kind), gradients(30) * np.logspace(-6, 6, LAYOUT.size, dtype=np.float32)
    sent, wanted = sum(map(senders.send, steps)), steps.sum(axis=(0, 1))
    for part in (slice(None, 999), slice(-999, None)):
        assert np.linalg.norm((sent - wanted)[part]) < error * np.linalg.norm(wanted[part])
    assert senders.sum.bytes_per_update * shrinks <= 4 * LAYOUT.size


def test_a_gradient_that_is_not_finite_leaves_the_residuals_alone():
    clean, spoiled, (first, second) = Senders(2, type="2bit"), Senders(2, type="2bit"), gradients(2)
    bad = first.copy()
    bad[1, 7] = np.inf
    assert np.isnan(spoiled.send(bad)).all()
    np.testing.assert_array_equal([spoiled.send(first), spoiled.send(second)], [clean.send(first), clean.send(second)])


def test_fewer_senders_take_over_all_residuals():
    three, two = Senders(3, type="2bit"), Senders(2, type="2bit")
    three.send(gradients(1, 3)[0])
    two.sum.load_state_dict(three.sum.state_dict())
    totals = [sum(each["weight"] for each in senders.sum.state_dict()["residuals"]) for senders in (three, two)]
    np.testing.assert_allclose(*totals, atol=1e-6)


def test_pointless_settings_get_a_warning(caplog):
    step = gradients(1)[0]
    np.testing.assert_array_equal(Senders(1, type="2bit").send(step[:1]), step[0])
    assert "nothing to compress" in caplog.text and "so high" not in caplog.text
    Senders(2, type="2bit", threshold=1000).send(step)
    assert "so high" in caplog.text
