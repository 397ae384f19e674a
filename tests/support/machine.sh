#!/bin/sh
# Usage: machine.sh FOLDER SHARED
#
# Boots systemd on an overlay of this machine's root, whose changes live in memory at FOLDER. Call
# it in a cgroup and in network and UTS namespaces of its own. The system sees SHARED as /mnt. It
# starts none of this machine's services, and has neither devices nor rights over the kernel.
set -eu

[ $$ = 1 ] || exec unshare --cgroup --mount --pid --ipc --kill-child "$0" "$@"
mount -t tmpfs none "$1"
cd "$1"
mkdir changes work root
mount -t overlay -o lowerdir=/,upperdir=changes,workdir=work none root

rm -rf root/etc/systemd/system/* root/usr/lib/systemd/system/*.wants \
    root/usr/lib/systemd/system-generators root/usr/sbin/policy-rc.d root/etc/fstab \
    root/etc/machine-id root/etc/hostname root/etc/hosts root/etc/nsswitch.conf \
    root/var/lib/man-db/auto-update
mkdir root/etc/systemd/system/sysinit.target.wants
ln -s /lib/systemd/system/systemd-journald.service root/etc/systemd/system/sysinit.target.wants
tr -d - </proc/sys/kernel/random/uuid >root/etc/machine-id
uname -n >root/etc/hostname
cp /etc/hosts /etc/nsswitch.conf root/etc

mount -t proc proc root/proc
mount --bind -o ro root/proc/sys root/proc/sys
mount -t sysfs -o ro sysfs root/sys
mount -t cgroup2 none root/sys/fs/cgroup
for folder in dev run tmp; do
    mount -t tmpfs none "root/$folder"
done
for device in null zero full random urandom; do
    cp -a "/dev/$device" root/dev
done
mkdir -p root/mnt
mount --bind -o ro "$2" root/mnt

cd root
pivot_root . .
umount --lazy .
cd /
exec setpriv --bounding-set=-audit_control,-audit_read,-sys_boot,-sys_module,-sys_rawio,-sys_time,-syslog \
    env -i container=test /lib/systemd/systemd --unit=multi-user.target
