"""pytorch_model.bin is a pickle, of which nothing may run."""

import contextlib
import pickle
import struct
import sys
import zipfile

import numpy as np
import pytest

from sockeye_lite.core.errors import InputError
from sockeye_lite.formats.huggingface.torch_file import open_torch_file

MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, 2)


def text(value):
    return b"X" + struct.pack("<I", len(value)) + value.encode()


def numbers(*values):
    return b"(" + b"".join(pickle.dumps(value, 2)[2:-1] for value in values) + b"t"


def one_tensor(offset, shape, strides, count=6):
    """The pickle of {"w": a view of the storage "0"}."""
    storage = b"(" + text("storage") + b"ctorch\nFloatStorage\n" + text("0") + text("cpu") + numbers(count)[1:] + b"Q"
    arguments = b"(" + storage + numbers(offset)[1:-1] + numbers(*shape) + numbers(*strides) + b"t"
    return b"\x80\x02}" + text("w") + b"ctorch._utils\n_rebuild_tensor_v2\n" + arguments + b"Rs."


def read(path):
    with contextlib.ExitStack() as stack:
        return {name: tensor.read() for name, tensor in open_torch_file(path, stack).items()}


def as_zip(folder, content):
    with zipfile.ZipFile(folder / "weights.bin", "w") as archive:
        archive.writestr("any/data.pkl", content)
        archive.writestr("any/data/0", np.arange(6, dtype="<f4").tobytes())
    return folder / "weights.bin"


def test_a_view_follows_its_offset_and_strides(tmp_path):
    assert read(as_zip(tmp_path, one_tensor(1, (2, 2), (1, 3))))["w"].tolist() == [[1, 4], [2, 5]]


@pytest.mark.parametrize(
    "content",
    [
        one_tensor(1, (2, 3), (3, 1)),
        one_tensor(0, (2, 3), (-3, 1)),
        one_tensor(0, (10**6, 10**6), (0, 0)),
        one_tensor(0, (10**6, 10**6), (10**6, 1), count=10**12),
        b"\x80\x04\x8e" + struct.pack("<Q", 10**12) + b".",  # bytes that are not there
        b"\x80\x02Nr\xff\xff\xff\x7f.",  # a place far out in the memo
        b"\x80\x02})q\x00" + b"h\x00\x86q\x00" * 100 + b"Ns.",  # a key of 2 ** 100 tuples
        b"\x80\x02})" + b"\x85" * 500_000 + b"Ns.",
        b"\x80\x02\x82\x01.",
        pickle.dumps([1, 2], 2),
    ],
    ids=range(10),
)
def test_sizes_are_not_trusted(content, tmp_path):
    with pytest.raises(InputError, match="is damaged, or is no file of PyTorch weights"):
        read(as_zip(tmp_path, content))


@pytest.mark.parametrize("place", ["zip", 0, 1, 2, 3, 4])
def test_nothing_is_imported_or_called(place, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("def call(): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    content = b"\x80\x02cplanted\ncall\n)R."
    if place == "zip":
        path = as_zip(tmp_path, content)
    else:
        (path := tmp_path / "weights.bin").write_bytes(MAGIC * place + content)
    with pytest.raises(InputError, match=r"refers to planted\.call"):
        read(path)
    assert "planted" not in sys.modules
