#!/usr/bin/env bash
# Runs a command with NFS mounts at hand. Usage, as root: tests/nfs.sh VERSION COMMAND...
#
# Many kernels for containers have no NFS, so this boots User-mode Linux, a kernel that runs as a
# process. It sees this machine's files read-only, and has no network but its own loopback. There
# its NFS server exports a disk, which is mounted twice with separate caches, like two clients.
# Debian's packages: user-mode-linux nfs-kernel-server kmod iproute2 e2fsprogs.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin

start_server() {
  mkdir -p /run/lib /run/export /run/rpcbind /var/lib/nfs/{rpc_pipefs,v4recovery,sm,sm.bak}
  ln -s /usr/lib/uml/modules /run/lib/modules
  modprobe -d /run -a nfsd nfsv3 nfsv4
  ip link set lo up
  mount /dev/ubda /run/export
  mount -t nfsd nfsd /proc/fs/nfsd
  touch /var/lib/nfs/{etab,rmtab}
  rpcbind
  rpc.statd --no-notify
  exportfs -i -o rw,async,no_root_squash,no_subtree_check,fsid=0 127.0.0.1:/run/export
  rpc.mountd 2> /dev/null # it complains that there is no IPv6
  rpc.nfsd --host 127.0.0.1 --grace-time 10 --lease-time 90 4
  # No client has locks to reclaim, so nobody need wait for them.
  echo Y > /proc/fs/nfsd/v4_end_grace
  echo Y > /proc/fs/lockd/nlm_end_grace || true
}

guest() {
  local version=$1 exported=/
  shift
  mount -t proc proc /proc
  mkdir -p /dev/shm
  for folder in /run /var/lib/nfs /dev/shm; do mount -t tmpfs tmpfs $folder; done
  start_server
  [[ $version == 3 ]] && exported=/run/export
  for client in first second; do
    mkdir /run/$client
    mount -t nfs -o "vers=$version,nosharecache" "127.0.0.1:$exported" /run/$client
  done
  echo "NFS $version on Linux $(uname -r)"
  PYSHARD_TEST_MOUNTS=/run/first:/run/second TMPDIR=/dev/shm PYTHONDONTWRITEBYTECODE=1 "$@"
}

if [[ $1 == --guest ]]; then
  shift
  guest "$@"
  exit
fi

for tool in linux.uml rpc.nfsd modprobe ip mkfs.ext4; do
  command -v $tool > /dev/null || { echo "$tool is not installed" >&2; exit 1; }
done
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
truncate -s 2G "$work/disk"
mkfs.ext4 -q "$work/disk"
{
  echo '#!/bin/bash'
  printf 'export PATH=%q PYTHONPATH=%q; cd %q\n' "$PATH" "${PYTHONPATH:-}" "$PWD"
  printf '%q ' bash "$(realpath "$0")" --guest "$@"
  printf '\necho "exit status $?"\necho o > /proc/sysrq-trigger; sleep 10\n'
} > "$work/init"
chmod +x "$work/init"
# When it ends, the kernel signals its whole process group, so it gets one of its own.
setsid --wait timeout "${NFS_SECONDS:-300}" linux.uml quiet mem=2G rootfstype=hostfs root=/dev/root ro \
  "init=$work/init" "ubd0=$work/disk" "uml_dir=$work" con=null con0=null,fd:1 < /dev/null 2>&1 |
  tee "$work/log" || true
if ! grep -q "^NFS $1 on Linux" "$work/log"; then
  echo "nfs $1: NOT TESTED, because User-mode Linux could not start and mount it on this machine"
  exit 77
fi
grep -q '^exit status 0' "$work/log"
