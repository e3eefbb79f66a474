import json

from sockeye_lite.core.backend import mx
from sockeye_lite.ops import choose_operators
from sockeye_lite.ops.rows import Dropout


def test_dropout_on_a_gpu_keeps_clear_of_cudnn_which_ignores_the_seed():
    dropped = choose_operators("auto", mx.gpu(0)).dropout(mx.sym.var("x"), Dropout(0.5, mx.sym.var("seed"), 0))
    assert json.loads(dropped.tojson())["nodes"][-1]["attrs"]["cudnn_off"] == "True"
