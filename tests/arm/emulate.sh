#!/usr/bin/env bash
# Usage: emulate.sh FOLDER WHEEL
# Makes FOLDER/python, which runs Debian's Python for Arm under qemu, with the wheel and pytest installed.
# It changes nothing outside FOLDER. The variable QEMU_CPU chooses the processor that is emulated.
set -euo pipefail
wheel=$(realpath "$2")
mkdir -p "$1"/{apt/{lists/partial,cache/archives/partial,empty},root}
tests=$(realpath "$(dirname "$0")/..")
cd "$1"

if [ ! -x root/usr/bin/python3 ]; then
  touch apt/status
  apt=(apt-get -qq -o Dir::State="$PWD/apt" -o Dir::State::Status="$PWD/apt/status" -o Dir::Cache="$PWD/apt/cache"
    -o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" install -y --download-only --no-install-recommends python3 libgomp1 libstdc++6
  for package in apt/cache/archives/*.deb; do dpkg -x "$package" root; done
fi

# This machine's pip installs, and compiles the bytecode, which saves minutes of emulation.
version=$(readlink root/usr/bin/python3)
platforms=(--platform=linux_aarch64 --platform=manylinux{2014,_2_{17..28}}_aarch64)
rm -rf site
python3 -m pip install --quiet --target site --ignore-installed --no-warn-conflicts --only-binary :all: \
  --python-version "${version#python}" "${platforms[@]}" "$wheel[serve]" pytest hypothesis
python3 -W ignore -m compileall -qq "root/usr/lib/$version" || true
ln -s "$tests" site/tests  # their helpers, without the checkout's package

# -0 makes sys.executable this script, so that a child process is emulated too. -P keeps the checkout off the path.
cat >python <<END
#!/bin/sh
export QEMU_CPU=\${QEMU_CPU:-neoverse-n1}
exec qemu-aarch64 -L "$PWD/root" -0 "$PWD/python" -E PYTHONHOME="$PWD/root/usr" -E PYTHONPATH="$PWD/site" \\
  "$PWD/root/usr/bin/python3" -P "\$@"
END
chmod +x python
