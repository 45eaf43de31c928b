#!/usr/bin/env bash
# Installs the sdist, the wheel and the git checkout, each into an empty environment, and runs the
# main job outside the checkout. Usage: tests/packaging.sh OLDEST_PYTHON NEWEST_PYTHON
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$1" -m venv tools
tools/bin/pip install --quiet build auditwheel patchelf
git clone --quiet "$root" source
tools/bin/python -m build --outdir dist source > build.log 2>&1 || { cat build.log; exit 1; }
PATH=$work/tools/bin:$PATH auditwheel repair --wheel-dir repaired dist/*-cp311-abi3-*.whl 2> audit.log ||
  { cat audit.log; exit 1; }
ls repaired/*manylinux*.whl

try() {
  rm -rf user
  "$1" -m venv user
  user/bin/pip install --quiet "$2"
  user/bin/python "$root/examples/demo.py"
  user/bin/pyshard --version > /dev/null
  ls user/lib/*/site-packages/pyshard/{py.typed,napari.yaml}
}
try "$1" "git+file://$root"
try "$2" dist/*.tar.gz
try "$1" repaired/*.whl
try "$2" repaired/*.whl
