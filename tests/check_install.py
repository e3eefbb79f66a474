"""Installs the package into a new environment with one pip command, then trains, resumes and translates with it.

Usage: python tests/check_install.py WHEEL_OR_FOLDER_OR_GIT_URL
It needs only the standard library, and tests the Python that runs it.
"""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "train_from_python.py"
TRAIN = (
    "sockeye-lite-train --config quick -s source -t target --subwords bpe:24 --num-layers 1 --batch-size 256 "
    "--transformer-model-size 32 --dropout 0 --word-dropout 0 --max-updates 500 --checkpoint-interval 250 "
    "--kernels native --threads 1 --quiet"
)


def main(package):
    package = Path(package).resolve() if os.path.exists(package) else package
    os.environ.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)

        def run(command, *more):
            program, *flags = command.split()
            line = [folder / "environment" / "bin" / program, *flags, *more]
            return subprocess.check_output(line, cwd=folder, text=True, timeout=900)

        subprocess.run([sys.executable, "-m", "venv", folder / "environment"], check=True)
        run("pip install --quiet", package)
        run("pip check")

        generator = random.Random(1)
        lines = [generator.choices("abcdefgh", k=generator.randint(2, 5)) for _ in range(1500)]
        (folder / "source").write_text("".join(" ".join(line) + "\n" for line in lines))
        (folder / "target").write_text("".join(" ".join(reversed(line)) + "\n" for line in lines))
        (folder / "input").write_text("a b c\nh e a d\n")

        run(f"{TRAIN} -o unbroken")
        run(f"{TRAIN} -o resumed --max-checkpoints 1")
        assert not (folder / "resumed" / "params.00002").exists()
        run(f"{TRAIN} -o resumed --max-checkpoints 2")
        unbroken, resumed = ((folder / name / "params.00002").read_bytes() for name in ("unbroken", "resumed"))
        assert resumed == unbroken, "The resumed run differs from the unbroken one."
        translations = run("sockeye-lite-translate -m resumed -i input --kernels native --threads 1")
        assert translations == "c b a\nd a e h\n", translations
        run("python", EXAMPLE, "source", "target", "params")

        numpy = run("python -c", "import numpy; print(numpy.__version__)").strip()
        print(f"Python {sys.version.split()[0]}, NumPy {numpy}: installed, trained, resumed and translated.")
        if str(package).endswith(".whl") and "-abi3-" in str(package):
            assert not numpy.startswith("1."), "A wheel that bundles MXNet must not hold NumPy back."


if __name__ == "__main__":
    main(*sys.argv[1:])
