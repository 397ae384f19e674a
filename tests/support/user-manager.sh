#!/bin/sh
# Usage: user-manager.sh CGROUP UID
#
# Runs `systemd --user` as UID, in the given empty cgroup and in namespaces of its own, where it
# sees nothing of the machine's service manager and reaches no network but its own loopback.
set -eu

if [ $$ != 1 ]; then
    echo $$ >"$1/cgroup.procs"
    exec unshare --cgroup --mount --pid --net --ipc --kill-child --mount-proc "$0" "$@"
fi
mount -t tmpfs none /run
mkdir -p /run/systemd/system
mount -t cgroup2 none /sys/fs/cgroup
chown "$2" /sys/fs/cgroup /sys/fs/cgroup/cgroup.procs /sys/fs/cgroup/cgroup.subtree_control
ip link set lo up
# As process 1, systemd would take itself for the system's manager.
setpriv --reuid "$2" --regid "$2" --clear-groups /lib/systemd/systemd --user &
wait $!
