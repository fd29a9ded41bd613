#!/usr/bin/env bash
# Unpacks Debian's arm64 Python and the tests' wheels into FOLDER, and writes FOLDER/usr/bin/python,
# which runs it under qemu-user. It installs nothing on the machine.
# Usage: aarch64-python.sh FOLDER HOST_PYTHON
set -euo pipefail
mkdir -p "$1"
root=$(realpath "$1") host_python=$2

apt=$(mktemp -d)
trap 'rm -r "$apt"' EXIT
mkdir -p "$apt"/{lists,archives}/partial
touch "$apt/status"
options=(-qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
    -o Dir::State="$apt" -o Dir::State::status="$apt/status" -o Dir::Cache="$apt")
apt-get "${options[@]}" update
apt-get "${options[@]}" install --download-only --no-install-recommends \
    python3 libpython3-dev libstdc++6
for package in "$apt"/archives/*.deb; do
    dpkg-deb --extract "$package" "$root"
done

version=$(readlink "$root/usr/bin/python3" | sed s/python//)
# Hypothesis parses every module that is not in a folder of this name, which takes minutes here.
site=$root/site-packages
"$host_python" - >"$root/requirements.txt" <<'PYTHON'
import pathlib, tomllib
project = tomllib.loads(pathlib.Path("pyproject.toml").read_text("utf-8"))
print(*project["build-system"]["requires"], *project["project"]["dependencies"], sep="\n")
PYTHON
"$host_python" -m pip install --quiet --no-compile --target="$site" --only-binary=:all: \
    --python-version="$version" --platform=manylinux_2_{17..28}_aarch64 \
    --platform=manylinux2014_aarch64 --requirement="$root/requirements.txt" pytest hypothesis pandas
# Bytecode is the same on any processor, and the emulator would take minutes to make it.
"$host_python" -m compileall -qq -x '/tests?/' "$site" "$root/usr/lib/python$version"

# A core with NEON and no more, which is all that the build may assume.
cat >"$root/usr/bin/python" <<SCRIPT
#!/bin/sh
export PYTHONPATH="$site"
export CPPFLAGS="-I$root/usr/include/python$version -idirafter $root/usr/include"
exec qemu-aarch64 -cpu cortex-a72 -L "$root" -0 "\$0" "$root/usr/bin/python3" "\$@"
SCRIPT
chmod +x "$root/usr/bin/python"
