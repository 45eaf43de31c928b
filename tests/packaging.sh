#!/usr/bin/env bash
# Installs the wheel, the sdist and the git checkout, each into an empty environment, and runs the
# demo outside the checkout. Usage: tests/packaging.sh OLDEST_PYTHON NEWEST_PYTHON
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone --quiet "$root" source
make -s -C source wheel PYTHON="$1" > build.log 2>&1 || { cat build.log; exit 1; }
wheels=(source/dist/*)
[[ ${#wheels[@]} = 1 && ${wheels[0]} = *-cp311-abi3-manylinux_2_28_*.whl ]]
"$1" -m zipfile --extract "${wheels[0]}" unpacked
test -z "$(source/.venv/bin/patchelf --print-rpath unpacked/pyshard/_native/*.so)"

# Takes a Python, the PATH on which to find a compiler, and what to install.
try() {
  rm -rf user
  "$1" -m venv user
  PATH=$2 user/bin/pip install --quiet "${@:3}"
  PATH=$2 user/bin/python "$root/tests/installed.py"
  user/bin/pyshard --help > /dev/null
}
try "$1" "$work/nothing" --only-binary :all: "${wheels[0]}"
try "$2" "$work/nothing" --only-binary :all: "${wheels[0]}"
try "$1" "$PATH" "git+file://$root"
try "$2" "$PATH" source/build/wheel/*.tar.gz
