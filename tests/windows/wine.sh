#!/usr/bin/env bash
# Runs the Python for Windows that run.sh has set up, under Wine and with no network but loopback.
set -euo pipefail
if [[ -z ${IS_CUT_OFF:-} ]]; then
  as_root=()
  ((EUID == 0)) || as_root=(--map-root-user)
  IS_CUT_OFF=1 exec unshare "${as_root[@]}" --net "$0" "$@"
fi
PATH=$PATH:/usr/sbin:/sbin ip link set lo up

work=$(realpath "$(dirname "$0")/../../build/windows")
wine=/usr/lib/wine/wine64
# It holds a link to the root. The dot keeps setuptools from searching that for packages.
export WINEPREFIX=$work/wine.prefix
export WINESERVER=/usr/lib/wine/wineserver64 WINEDEBUG=-all
export WINEPATH=Z:$work/python/Library/bin LC_ALL=C.UTF-8
# No Mono or Gecko, which Wine would download, and no drivers. NumPy needs Microsoft's own C runtime.
export WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedevice.exe,winedbg.exe=;ucrtbase=n,b'
# The installed wheel is tested, and not the package in this folder.
export PYTHONSAFEPATH=1
# Wine takes this share for a folder of its own.
export PYSHARD_TEST_SHARE='\\server\share'
unset DISPLAY PYTHONPATH PYTHONDONTWRITEBYTECODE PYSHARD_REQUIRE_ALL
unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
trap '$WINESERVER --kill || true' EXIT

if [[ ! -e $WINEPREFIX/.whole ]]; then
  $wine wineboot --init &> /dev/null
  $wine winecfg -v win10
  mkdir -p "$WINEPREFIX"/{dosdevices/unc/server,drive_c/shared}
  ln -sfn ../../../drive_c/shared "$WINEPREFIX/dosdevices/unc/server/share"
  x86_64-w64-mingw32-gcc-posix -shared "$(dirname "$0")/bcryptprimitives.c" \
    -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll"
  touch "$WINEPREFIX/.whole"
fi
# Python cannot start under Wine with a file as a standard stream.
true | $wine "$work/python/python.exe" "$@" 2>&1 | cat
