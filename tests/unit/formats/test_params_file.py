import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sockeye_lite import InputError, RunError
from sockeye_lite.core.backend import mx
from sockeye_lite.formats import params_file

ARRAYS = {"größe": np.arange(6, dtype=np.float32).reshape(2, 3), "ids": np.array([2**24 + 1], np.int32)}
SEALED = params_file.encode(ARRAYS)
UNSEALED = SEALED[:8] + bytes(8) + SEALED[16:]  # as MXNet writes it


def test_mxnet_reads_our_files_and_we_read_its(tmp_path):
    (tmp_path / "ours").write_bytes(SEALED)
    loaded = mx.nd.load(str(tmp_path / "ours"))
    np.testing.assert_equal({name: array.asnumpy() for name, array in loaded.items()}, ARRAYS)
    mx.nd.save(str(tmp_path / "theirs"), loaded)
    assert (tmp_path / "theirs").read_bytes() == UNSEALED
    np.testing.assert_equal(params_file.decode(UNSEALED, "theirs"), ARRAYS)


def test_every_flipped_bit_and_every_truncation_of_our_file_is_noticed():
    for place in range(len(SEALED)):
        flips = (SEALED[:place] + bytes([SEALED[place] ^ 1 << bit]) + SEALED[place + 1 :] for bit in range(8))
        for damaged in (SEALED[:place], UNSEALED[:place], *flips):
            with pytest.raises(InputError, match="file is damaged"):
                params_file.decode(damaged, "file")


@given(st.lists(st.tuples(st.integers(16, len(SEALED)), st.binary(min_size=1, max_size=8)), min_size=1, max_size=3))
def test_damage_without_a_checksum_never_crashes_or_claims_memory(changes):
    content = UNSEALED
    for place, replacement in changes:
        content = content[:place] + replacement + content[place + len(replacement) :]
    tracemalloc.start()
    try:
        assert sum(array.nbytes for array in params_file.decode(content, "file").values()) < len(content)
    except InputError as error:
        assert "file is damaged" in str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1_000_000


def test_a_huge_count_is_refused_at_the_limit():
    with pytest.raises(InputError, match="3,000,000 arrays, and the limit is 100,000"):
        params_file.decode(UNSEALED[:16] + struct.pack("<Q", 3_000_000) + UNSEALED[24:], "file")


def test_weights_that_are_not_finite_are_neither_saved_nor_loaded(tmp_path):
    weights = {"good": np.ones(2, np.float32), "bad": np.array([1, np.inf], np.float32)}
    with pytest.raises(RunError, match="bad is not finite"):
        params_file.encode_weights(weights)
    (tmp_path / "params").write_bytes(params_file.encode(weights))
    with pytest.raises(InputError, match="bad holds values that are not finite"):
        params_file.load_weights(tmp_path / "params")
