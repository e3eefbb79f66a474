import pytest

from sockeye_lite import RunError
from sockeye_lite.core import backend


def test_a_missing_system_library_says_what_to_install(monkeypatch):
    def fail(_name):
        raise OSError("libgomp.so.1: cannot open shared object file")

    monkeypatch.setattr(backend.importlib, "import_module", fail)
    monkeypatch.setattr(backend.platform, "machine", lambda: "x86_64")
    with pytest.raises(RunError, match=r"libgomp\.so\.1.*apt-get install libgomp1"):
        backend._mxnet.__wrapped__()
