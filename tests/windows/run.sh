#!/usr/bin/env bash
# Cross-compiles the wheel for Windows, and runs the tests with it under Wine.
#
#   tests/windows/run.sh [--short] [pytest's arguments, in place of long.txt or short.txt]
#
# It needs Debian 12 on x86-64, micromamba, and Debian's gcc-mingw-w64-x86-64-posix and wine64,
# which it installs if it is root. All else goes into build/windows/.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$PWD/build/windows
python=$work/python
compiler=x86_64-w64-mingw32-gcc-posix
wine=/usr/lib/wine/wine64

options=(-O3)
packages=(numpy cffi zstandard tqdm pycurl pytest tensorstore zarr colorama)
tests=(--numprocesses 2 --dist loadfile @tests/windows/long.txt)
if [[ ${1:-} == --short ]]; then
  shift
  options=(-O1)
  tests=(@tests/windows/short.txt)
else
  packages+=(pytest-xdist lz4 deflate obstore scipy jsonschema pillow tifffile imagecodecs ml_dtypes xarray)
  packages+=(dask distributed botocore fsspec requests aiohttp)
fi

install_debian_packages() {
  local needed=(gcc-mingw-w64-x86-64-posix wine64 iproute2)
  command -v $compiler > /dev/null && test -x $wine && command -v ip > /dev/null && return
  ((EUID == 0)) || { echo "First run: sudo apt-get install ${needed[*]}" >&2; exit 1; }
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${needed[@]}" \
    > /dev/null
}

install_conda_packages() {
  local prefix=$1
  shift
  test -e "$prefix/.whole" && return
  micromamba create -q -y -p "$prefix" --platform win-64 -c conda-forge "$@" > /dev/null
  rm -rf "$prefix/lib" # to Windows, it is the same folder as Lib
  touch "$prefix/.whole"
}

install_wheels() {
  "$work/venv/bin/pip" install --quiet --disable-pip-version-check --no-compile --upgrade \
    --platform win_amd64 --python-version 3.12 --only-binary :all: \
    --target "$python/Lib/site-packages" "$@"
}

build_wheel() {
  # Debian 12's compiler is set up for msvcrt.dll, but has the Universal C Runtime too.
  $compiler -dumpspecs | sed 's/-lmsvcrt/-lucrt/' > "$work/ucrt.specs"
  local link="-specs=$work/ucrt.specs -u __intrinsic_setjmp -Wl,--defsym,_setjmp=__intrinsic_setjmp"
  # GCC 12 checks formats against msvcrt's printf, whichever is used.
  local flags="${options[*]} -g0 -D_UCRT -Wall -Wextra -Werror -Wno-format"
  # A copy, so that no module that was built for this machine gets into the wheel.
  rm -rf "$work/source" "$work/dist"
  mkdir "$work/source"
  tar -c --exclude '*.so' --exclude __pycache__ csrc pyshard pyproject.toml setup.py README.md LICENSE |
    tar -x -C "$work/source"
  PYSHARD_WINDOWS_PYTHON=$python \
    PYSHARD_WINDOWS_LIBRARIES=$work/libraries CC="${CC_LAUNCHER:-} $compiler" CFLAGS=$flags \
    LDFLAGS=$link \
    "$work/venv/bin/pip" wheel --quiet --disable-pip-version-check --no-deps \
    --wheel-dir "$work/dist" "$work/source"
}

export PATH=$PATH:/usr/sbin:/sbin
mkdir -p "$work"
install_debian_packages
install_conda_packages "$python" python=3.12
rm -f "$python/DLLs/_wmi.pyd" # with it, the module platform crashes Wine 8
install_conda_packages "$work/libraries" lz4-c libdeflate libwinpthread
test -x "$work/venv/bin/pip" || "${PYTHON:-python3}" -m venv "$work/venv"
if [[ $(cat "$python/.packages" 2> /dev/null) != "${packages[*]}"* ]]; then
  install_wheels "${packages[@]}"
  echo "${packages[*]}" > "$python/.packages"
fi
build_wheel
install_wheels --no-deps "$work"/dist/pyshard-*-abi3-win_amd64.whl
(($# == 0)) || tests=("$@")
exec tests/windows/wine.sh -m pytest "${tests[@]}"
