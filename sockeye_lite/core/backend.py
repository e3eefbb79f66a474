"""The one place that imports MXNet, and the workarounds that it needs on today's Python and NumPy.

MXNet 1.9.1 uses `distutils`, and names that NumPy has since removed. An import hook gives MXNet's own modules a
stand-in for each of the two. No other module sees the stand-ins, and NumPy itself is never changed.
`mx` imports MXNet on first use, so help texts and checks of the input do not wait for it.
"""

import builtins
import contextlib
import ctypes
import functools
import importlib
import os
import platform
import re
import sys
import threading
import types
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from sockeye_lite.core.errors import InputError, RunError

# Where setup.py puts MXNet if pip cannot install it as a dependency. An installed MXNet comes first.
BUNDLED = Path(__file__).resolve().parents[2] / "sockeye_lite.libs"
IS_ARM = platform.machine() == "aarch64"
_ARM_STAND_INS = Path(__file__).resolve().parents[1] / "ops"  # setup.py builds them

_REMOVED_FROM_NUMPY = {
    "bool": bool,
    "PZERO": 0.0,
    "NZERO": -0.0,
    "NINF": -np.inf,
    "PINF": np.inf,
    "Inf": np.inf,
    "NAN": np.nan,
    "NaN": np.nan,
}

Symbol = Any
NDArray = Any
Context = Any

MAX_ARRAY_SIZE = 2**31 - 2  # in values: MXNet's wheels are built without support for larger arrays

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # as in malloc.h
_SHORT_CALLS = """MXNDArrayCreateEx MXNDArrayFree MXNDArraySyncCopyFromCPU MXNDArraySyncCopyToCPU MXNDArrayGetShapeEx
    MXNDArrayGetDType MXAutogradSetIsTraining MXAutogradSetIsRecording MXIsNumpyShape
    MXNDArrayGetData MXNDArrayWaitToRead MXAutogradMarkVariables"""

_loading = threading.Lock()


def install_import_hook() -> None:
    """Lets later imports of MXNet succeed. It does not import MXNet."""
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "mxnet":
            return None
        spec = PathFinder.find_spec(name, path or [*sys.path, str(BUNDLED)], target)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        """Runs a module of MXNet with its import statements redirected to `_import`."""
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": _import}
        if IS_ARM and module.__name__ == "mxnet":
            _load_arm_libraries()
        super().exec_module(module)


def _load_arm_libraries() -> None:
    """Loads OpenBLAS, and stand-ins for the libraries of Arm that MXNet links, which forward to it."""
    import scipy_openblas32

    ctypes.CDLL(f"{scipy_openblas32.get_lib_dir()}/{scipy_openblas32.get_library(fullname=True)}", ctypes.RTLD_GLOBAL)
    for library in _ARM_STAND_INS.glob("lib*.so"):
        ctypes.CDLL(str(library))


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> ModuleType:
    if level == 0 and name in _STAND_INS:
        return _STAND_INS[name]
    return builtins.__import__(name, globals, locals, fromlist, level)


def _from_numpy(name: str) -> Any:
    """Returns NumPy's attribute, or a function that fails when called: `mxnet.numpy` re-exports many removed ones."""

    def removed(*_arguments: object, **_keywords: object) -> NoReturn:
        raise NotImplementedError(f"NumPy {np.__version__} no longer has {name}.")

    return getattr(np, name) if name.startswith("_") or name in dir(np) else removed


def _version_numbers(text: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", text)]


def _module(name: str, attributes: dict[str, Any]) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(attributes)
    return module


_STAND_INS = {
    "numpy": _module("numpy", {**vars(np), **_REMOVED_FROM_NUMPY, "__getattr__": _from_numpy}),
    "distutils.version": _module("version", {"LooseVersion": _version_numbers, "StrictVersion": _version_numbers}),
}


def prepare_for_mxnet() -> None:
    """Makes `import mxnet` work on today's Python and NumPy, and chooses settings that it reads only once."""
    install_import_hook()
    # The threaded engine runs extension operators one at a time. This one runs each in the thread that calls it.
    os.environ.setdefault("MXNET_ENGINE_TYPE", "NaiveEngine")
    # No limit. Otherwise MXNet stops at half the processors, whatever a worker asks for.
    os.environ.setdefault("MXNET_OMP_MAX_THREADS", "0")
    # A waiting OpenMP thread would spin for milliseconds, on a busy machine on the core of the one that it waits for.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    # oneDNN compiles and caches a kernel per shape, and packed batches rarely repeat one.
    os.environ.setdefault("MXNET_MKLDNN_ENABLED", "0")
    os.environ.setdefault("MXNET_STORAGE_FALLBACK_LOG_VERBOSE", "0")  # or each operator warns that oneDNN is off


@contextlib.contextmanager
def _silenced_stderr() -> Iterator[None]:
    original = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


def _advice(error: Exception) -> str:
    """Returns what to do about an error from importing MXNet."""
    if not isinstance(error, OSError) or "libarmpl" in str(error):
        return "Install sockeye-lite again, which brings MXNet. In the checkout, run: pip install ."
    if re.search(r"\blib(cu|nccl|nv)", str(error)):
        return (
            "This is a GPU build of MXNet. It needs NVIDIA's driver, and on LD_LIBRARY_PATH the CUDA version in its "
            "name, cuDNN 8 and NCCL 2. To use the CPU, uninstall that build and install sockeye-lite again."
        )
    if IS_ARM:
        return "It needs the system's libgomp and libstdc++. On Debian or Ubuntu: apt-get install libgomp1."
    return (
        "It needs the system's libgomp, libquadmath and libstdc++. "
        "On Debian or Ubuntu: apt-get install libgomp1 libquadmath0. On Fedora: dnf install libgomp libquadmath."
    )


@functools.cache
def _mxnet() -> types.ModuleType:
    try:
        with _loading, _silenced_stderr():  # the engine announces itself when it starts
            mxnet = importlib.import_module("mxnet")
            mxnet.nd.waitall()
    except (ImportError, OSError, AttributeError) as error:
        raise RunError(f"MXNet cannot be loaded ({error}). {_advice(error)}") from error
    return mxnet


class _LazyMXNet:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(_mxnet(), name)


mx: Any = _LazyMXNet()


def load_extension(library: str) -> None:
    """`mx.library.load`, without the second that it spends on wrapping all of MXNet's own operators again."""
    mx.base.check_call(mx.base._LIB.MXLoadLib(os.fsencode(library), ctypes.c_uint(0)))


@functools.cache
def extension_operator(name: str) -> Any:
    """The function that makes a symbol of this operator."""
    handle = ctypes.c_void_p()
    mx.base.check_call(mx.base._LIB.NNGetOpHandle(name.encode(), ctypes.byref(handle)))
    return mx.symbol.register._make_symbol_function(handle, name, name)


def engine_is_synchronous() -> bool:
    """False if the process started MXNet's threaded engine, the only kind that remembers a bulk size."""
    previous = mx.engine.set_bulk_size(1)
    return bool(mx.engine.set_bulk_size(previous) == 0)


def set_operator_threads(count: int) -> None:
    """Sets how many OpenMP threads serve the operators that the calling thread runs."""
    mx.base.check_call(mx.base._LIB.MXSetNumOMPThreads(ctypes.c_int(count)))


def keep_freed_memory() -> None:
    """MXNet has no memory pool for the CPU. Told to keep what is freed, glibc acts as one and saves the page faults."""
    _tell_malloc(_TRIM_THRESHOLD, 2**31 - 1)
    _tell_malloc(_MMAP_MAX, 0)


def share_one_heap() -> None:
    """For training: threads' own heaps give large arrays back at once. Decoding would queue for this one's lock."""
    _tell_malloc(_ARENA_MAX, 1)


def return_freed_memory() -> None:
    """Gives the system the pages of arrays whose place would otherwise stay resident, whether it is used or not."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _tell_malloc(setting: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(setting, value)


@functools.cache
def keep_gil_in_short_calls() -> None:
    """Or threads would trade the interpreter dozens of times a step. It needs the synchronous engine."""
    holding = ctypes.PyDLL(mx.base._LIB._name)
    for name in _SHORT_CALLS.split():
        setattr(mx.base._LIB, name, getattr(holding, name))


def host_view(array: NDArray) -> np.ndarray:
    """The memory of a CPU array, without a copy. The view keeps the array alive."""
    array.wait_to_read()
    return _memory_of(array, array.shape, np.dtype(array.dtype))


def host_array(shape: tuple[int, ...]) -> tuple[NDArray, np.ndarray]:
    """A new float32 array on the CPU, whose values are not set, and its `host_view`."""
    array = _allocate(shape, np.float32, mx.cpu())
    return array, _memory_of(array, shape, np.dtype(np.float32))


def _allocate(shape: tuple[int, ...], dtype: type, context: Context) -> NDArray:
    mxnet, handle, lengths = _mxnet(), ctypes.c_void_p(), (ctypes.c_uint * len(shape))(*shape)
    kind, device = mxnet.nd.ndarray._DTYPE_NP_TO_MX[dtype], (context.device_typeid, context.device_id)
    mxnet.base.check_call(
        mxnet.base._LIB.MXNDArrayCreateEx(lengths, len(shape), *device, False, kind, ctypes.byref(handle))
    )
    return mxnet.nd.NDArray(handle)


def _memory_of(array: NDArray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    pointer = ctypes.c_void_p()
    mx.base.check_call(mx.base._LIB.MXNDArrayGetData(array.handle, ctypes.byref(pointer)))
    interface = {"data": (pointer.value or 0, False), "shape": shape, "typestr": dtype.str, "version": 3}
    return np.asarray(types.SimpleNamespace(owner=array, __array_interface__=interface))


def shared_with(values: np.ndarray) -> NDArray:
    """A CPU array with the memory of contiguous `values`, which it keeps alive."""
    return mx.nd.from_numpy(values.view(), zero_copy=True)  # it makes what it is given read-only


def to_device(values: np.ndarray, context: Context) -> NDArray:
    """Keeps the type, where `mx.nd.array` would turn integers into float32, and is several times faster."""
    if values.size > MAX_ARRAY_SIZE:
        raise InputError(
            f"An array of shape {values.shape} is larger than MXNet's limit of {MAX_ARRAY_SIZE:,} values. "
            "Lower --batch-size or --max-seq-len, or when translating --beam-size or --max-input-len."
        )
    mxnet, values = _mxnet(), np.ascontiguousarray(values)
    array = _allocate(values.shape, values.dtype.type, context)
    source, size = ctypes.c_void_p(values.ctypes.data), ctypes.c_size_t(values.size)
    mxnet.base.check_call(mxnet.base._LIB.MXNDArraySyncCopyFromCPU(array.handle, source, size))
    return array


def visible_gpus() -> int:
    try:
        ctypes.CDLL("libcuda.so.1")  # NVIDIA's driver. Without it, nobody need wait for MXNet to load
    except OSError:
        return 0
    try:
        return int(mx.context.num_gpus())
    except mx.MXNetError:
        return 0
