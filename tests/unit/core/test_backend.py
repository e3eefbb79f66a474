import subprocess
import sys
import textwrap

import numpy as np
import pytest

from sockeye_lite import InputError, RunError
from sockeye_lite.core import backend
from tests.toy import ROOT


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (OSError("libgomp.so.1: cannot open shared object file"), "apt-get install libgomp1"),
        (OSError("libquadmath.so.0: cannot open shared object file"), "apt-get install libgomp1 libquadmath0"),
        (OSError("libcudnn.so.8: cannot open shared object file"), "GPU build.*cuDNN 8"),
        (OSError("libcudart.so.11.0: cannot open shared object file"), "GPU build.*CUDA"),
        (OSError("libnccl.so.2: cannot open shared object file"), "GPU build.*NCCL"),
        (ModuleNotFoundError("No module named 'mxnet'"), r"pip install \."),
    ],
)
def test_a_failed_import_says_what_to_install(monkeypatch, error, advice):
    def fail(_name):
        raise error

    monkeypatch.setattr(backend.importlib, "import_module", fail)
    monkeypatch.setattr(backend.platform, "machine", lambda: "x86_64")
    with pytest.raises(RunError, match=advice) as raised:
        backend._mxnet.__wrapped__()
    assert str(error) in str(raised.value)
    assert ("apt-get" in str(raised.value)) == ("apt-get" in advice)


@pytest.mark.parametrize("shape", [(2**31 - 1,), (2**16, 2**15), (2**32 + 5,), (2**25, 2**25)])
def test_an_array_too_large_for_mxnet_is_refused_before_it_is_allocated(shape):
    with pytest.raises(InputError, match=r"2,147,483,646 values.*--batch-size"):
        backend.to_device(np.broadcast_to(np.int32(1), shape), backend.mx.cpu())


def test_to_device_keeps_the_type_and_the_values():
    values = np.array([[2**24 + 1, 2], [3, -4]], np.int32).T
    copied = backend.to_device(values, backend.mx.cpu()).asnumpy()
    np.testing.assert_array_equal(copied, values, strict=True)


def python(script, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(script), *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_users_can_import_mxnet_and_numpy_stays_as_it_was():
    printed = python("""
        import sys, types
        import numpy as np

        def contents():  # without the submodules that NumPy loads on first use
            return {name: id(value) for name, value in vars(np).items() if not isinstance(value, types.ModuleType)}

        before = contents()
        import sockeye_lite
        assert "mxnet" not in sys.modules
        import mxnet as mx
        import mxnet.gluon.contrib.estimator  # a late import that needs np.Inf

        values = mx.np.array([1, 2, 3])
        print(values[values > 1].tolist(), mx.np.PINF)  # indexing looks np.bool up when it runs
        assert contents() == before and sys.modules["numpy"] is np
        assert "distutils" not in sys.modules
    """)
    assert printed == "[2.0, 3.0] inf"


def test_an_installed_mxnet_comes_before_the_bundled_one(tmp_path):
    for place in ("installed", "bundled"):
        (tmp_path / place / "mxnet").mkdir(parents=True)
        (tmp_path / place / "mxnet" / "__init__.py").write_text(f"from numpy import NaN\nprint({place!r}, NaN)")
    printed = python(
        """
        import sys
        from sockeye_lite.core import backend

        backend.BUNDLED = sys.argv[1] + "/bundled"
        for sys.path in ([], [sys.argv[1] + "/installed"]):
            import mxnet
            del sys.modules["mxnet"]
        """,
        tmp_path,
    )
    assert printed.splitlines() == ["bundled nan", "installed nan"]
