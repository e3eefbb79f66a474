"""Packaging, and the build of the native operators: one library per instruction set.

MXNet's metadata demands NumPy 1, which does not support Python 3.13, although MXNet itself runs under NumPy 2.
pip cannot be told to ignore that. So from 3.13 on, the build bundles MXNet in place of depending on it.
"""

import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = Path("sockeye_lite/ops/csrc")
BINDING = SOURCES / "operators.cc"
COMMANDS = re.findall(r'"([a-z-]+)": Command\(', Path("sockeye_lite/cli/main.py").read_text(encoding="utf-8"))
MXNET = "mxnet==1.9.1"
BUNDLES_MXNET = sys.version_info >= (3, 13) or os.environ.get("SOCKEYE_LITE_BUNDLE_MXNET") == "1"
# No part uses Python's C API, so a wheel that does not depend on NumPy 1 suits every supported Python.
SUITS_EVERY_PYTHON = BUNDLES_MXNET and not sysconfig.get_config_var("Py_GIL_DISABLED")
EXTRAS = {
    "export": ["ctranslate2>=4.5"],
    "mine": ["faiss-cpu>=1.9"],
    "mpi": ["mpi4py>=4.1", "mpich"],
    "onnx": ["onnx>=1.16"],
    "report": ["matplotlib>=3.8"],
    "rouge": ["rouge-score>=0.1.2"],
    "serve": [
        *("starlette>=1", "uvicorn>=0.40", "httptools>=0.6", "uvloop>=0.21"),
        *("python-multipart>=0.0.20", "prometheus-client>=0.20"),
    ],
    "tensorboard": ["tensorboardX>=2.6"],
    "wandb": ["wandb>=0.32"],
}
IS_ARM = sysconfig.get_platform() == "linux-aarch64"  # _PYTHON_HOST_PLATFORM names it for a cross-compiler
AVX2 = ["-mavx2", "-mfma"]
X86 = {"portable": [], "avx2": AVX2, "avx512": [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]}
NEON = ["-fno-schedule-insns"]  # or GCC moves a tile's loads ahead, and runs out of registers
INSTRUCTION_SETS = {"neon": NEON} if IS_ARM else X86
# MXNet's wheel for Arm links these without bringing them. The C library has all that it needs of the empty ones.
ARM_STAND_INS = {"libarmpl_lp64_mp.so": SOURCES / "armpl.s", "libamath.so": os.devnull, "libastring.so": os.devnull}


def compile_with(*arguments):
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    threads = ["-fopenmp"] if sys.platform == "linux" else []
    # The kernels say where to fuse a multiply and an add. Left to the compiler, the builds would round differently.
    command = [*compiler, "-std=c++17", "-fPIC", "-fno-math-errno", "-ffp-contract=off", *threads, *map(str, arguments)]
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise RuntimeError(f"there was no C++ compiler ({compiler[0]}: {error.strerror})") from error
    if result.returncode:
        raise RuntimeError(f"the C++ compiler ({compiler[0]}) failed. {result.stderr.strip()[-600:]}".strip())


def installed_mxnet():
    spec = importlib.util.find_spec("mxnet")
    if spec is None:
        raise RuntimeError("MXNet, whose header they need, was not installed")
    return Path(spec.origin).parent


def fetch_mxnet(folder):
    """Installs MXNet's wheel into `folder`, unchanged and without its dependencies."""
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--no-user", "--only-binary", ":all:"]
    if subprocess.call([*pip, "--target", folder, MXNET]):
        sys.exit(
            f"pip could not fetch {MXNET}. Name your package index in PIP_INDEX_URL, or a folder in PIP_FIND_LINKS."
        )
    shutil.copy("LICENSE", folder)  # MXNet's is the same, Apache-2.0, and its wheel has no copy


class BuildOperators(build_ext):
    """If the operators fail to build, the reason is left for the log, and the reference ones serve instead."""

    def get_ext_filename(self, name):
        return os.path.join(*name.split(".")) + ".so"  # MXNet loads these, so they carry no Python tag

    def run(self):
        folder = Path(self.get_ext_fullpath(self.extensions[0].name)).parent
        failure = folder / "build-failure.txt"
        folder.mkdir(parents=True, exist_ok=True)
        for outdated in [failure, *folder.glob("*.so")]:
            outdated.unlink(missing_ok=True)
        bundled = folder.parents[1] / "sockeye_lite.libs"  # core/backend.py looks there
        if BUNDLES_MXNET or not self.inplace:  # in a checkout, another environment may be using it
            shutil.rmtree(bundled, ignore_errors=True)
        if BUNDLES_MXNET:
            fetch_mxnet(bundled)
        if IS_ARM:
            self.compile_stand_ins(folder)
        try:
            self.compile_libraries(folder, bundled / "mxnet" if BUNDLES_MXNET else installed_mxnet())
        except RuntimeError as error:
            failure.write_text(str(error), encoding="utf-8")
            self.warn(f"The native operators were not built: {error}")

    def compile_stand_ins(self, folder):
        try:
            for name, source in ARM_STAND_INS.items():
                compile_with("-shared", "-nostdlib", f"-Wl,-soname,{name}", "-xassembler", source, "-o", folder / name)
        except RuntimeError as error:
            sys.exit(f"MXNet cannot load on Arm without a part that is compiled here, but {error}. Install g++.")

    def compile_libraries(self, folder, mxnet):
        # These are the same for every instruction set, so they are compiled once.
        levels = {BINDING: "-O1", mxnet / "src/lib_api.cc": "-O1"} | dict.fromkeys(SOURCES.glob("decoding/*.cc"), "-O2")
        kernels = sorted(set(SOURCES.rglob("*.cc")) - set(levels))
        Path(self.build_temp).mkdir(parents=True, exist_ok=True)

        def compile_object(source, group, *flags):
            result = Path(self.build_temp, "-".join([group, *source.parts[-2:]]) + ".o")
            compile_with(*flags, "-c", source, "-o", result)
            return result

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            headers = ["-I", mxnet / "include"]
            shared = [pool.submit(compile_object, each, "shared", levels[each], *headers) for each in sorted(levels)]
            objects = {
                name: [pool.submit(compile_object, each, name, "-O3", *flags) for each in kernels]
                for name, flags in INSTRUCTION_SETS.items()
            }
        for name, own in objects.items():
            compile_with("-shared", *(each.result() for each in shared + own), "-o", folder / f"operators_{name}.so")


if (sys.platform, platform.machine()) not in {("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "x86_64")}:
    sys.exit("MXNet 1.9.1 has no build for this platform. Use Linux: WSL on Windows, a container on a Mac.")

setup(
    name="sockeye-lite",
    version=re.search(r'__version__ = "(.+)"', Path("sockeye_lite/__init__.py").read_text(encoding="utf-8"))[1],
    description="A fast, interruption-proof sequence-to-sequence trainer for CPUs, on Apache MXNet",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=[".".join(path.parent.parts) for path in Path("sockeye_lite").rglob("__init__.py")]
    + ["sockeye_lite.configs"],
    package_dir={"sockeye_lite.configs": "configs"},
    package_data={
        "sockeye_lite": ["py.typed"],
        "sockeye_lite.configs": ["*.yaml"],
        "sockeye_lite.tools.serving": ["*.html", "*.yaml"],
    },
    include_package_data=False,
    install_requires=[
        # MXNet imports requests. NumPy 2.1 is the first with wheels for Python 3.13.
        *(["requests>=2.20,<3"] if BUNDLES_MXNET else [MXNET]),
        "numpy>=1.26.1; python_version < '3.13'",
        "numpy>=2.1; python_version >= '3.13'",
        "Babel>=2.14",
        "PyYAML>=6",
        "backports.zstd>=1; python_version < '3.14'",
        "defusedxml>=0.7",
        "huggingface_hub>=0.34",
        "openpyxl>=3.1",
        "protobuf>=4.21",
        "rapidfuzz>=3",
        "regex>=2023.12.25",
        "rich>=13",
        "sacrebleu>=2.4",
        "safetensors>=0.4",
        *(["scipy-openblas32>=0.3.28"] if IS_ARM else []),
        "selectolax>=0.3.27",
        "sentencepiece>=0.2",
        "sentencex>=1.0.32",
        "threadpoolctl>=3",
        "tokenizers>=0.20",
        "webencodings>=0.5",
    ],
    extras_require={
        **EXTRAS,
        "all": sorted({package for packages in EXTRAS.values() for package in packages}),
        "system-mpi": ["mpi4py>=4.1"],  # without the mpich wheel, which would hide a cluster's own library
        "test": [
            *("pytest", "pytest-xdist", "hypothesis", "setuptools"),
            *("tensorboard", "libretranslatepy", "playwright", "polib", "pandas", "onnxruntime"),
        ],
        "lint": ["ruff>=0.17,<0.18", "mypy>=2.5,<2.6", "import-linter>=2.6", "types-PyYAML"],
    },
    entry_points={
        "console_scripts": [
            "sockeye-lite = sockeye_lite.cli.main:main",
            *(f"sockeye-lite-{name} = sockeye_lite.cli.{name.replace('-', '_')}:main" for name in COMMANDS),
        ]
    },
    ext_modules=[Extension(f"sockeye_lite.ops.operators_{name}", [], optional=True) for name in INSTRUCTION_SETS],
    cmdclass={"build_ext": BuildOperators},
    options={"bdist_wheel": {"py_limited_api": "cp310"}} if SUITS_EVERY_PYTHON else {},
)
