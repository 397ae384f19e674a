# The kernel and first file system of tests/rdma/vm. Source common.sh first.
# shellcheck shell=bash

# All that the machine will ever load: its files, soft RoCE, and what tests/support/network.py needs.
vm_modules=(virtio_pci 9pnet_virtio 9p overlay crc32_generic ib_uverbs rdma_rxe
    veth tun sch_tbf tcp_diag)

# unpack_kernel FOLDER: Debian's current kernel, which is not installed on this machine.
unpack_kernel() (
    mkdir -p "$1" && cd "$1" || exit
    package=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" { print $2; exit }')
    apt-get download "$package" && dpkg-deb --extract ./*.deb . || exit
    [[ -d lib ]] || ln -s usr/lib lib
    /sbin/depmod --basedir . "$(ls lib/modules)"
)

# collect_modules UNPACKED FOLDER: with those that they need, and the order in which to load them.
collect_modules() {
    local file files
    files=$(/sbin/modprobe --dirname "$1" --set-version "$(ls "$1/lib/modules")" --all \
        --show-depends "${vm_modules[@]}") && mkdir -p "$2" || return
    while read -r file; do
        cp "$file" "$2" && basename "$file" >>"$2/order" || return
    done < <(awk '$1 == "insmod" && !seen[$2]++ { print $2 }' <<<"$files")
}

build_vm_image() {
    local parts=$1/parts
    rm -rf "$1"
    unpack_kernel "$parts/debian" && collect_modules "$parts/debian" "$parts/root/modules" &&
        cp "$parts"/debian/boot/vmlinuz-* "$1/kernel" &&
        cp /bin/busybox tests/rdma/init "$parts/root" &&
        (cd "$parts/root" && find . | cpio --create --format=newc) >"$1/initramfs" &&
        rm -rf "$parts"
}

# Prints the folder that holds `kernel` and `initramfs`, and makes them if they are out of date.
vm_image() (
    folder=$(realpath -m "$DCD_TOOLS/rdma-vm")
    recipe=$(cat scripts/lib/vm_image.sh tests/rdma/init | sha256sum)
    mkdir -p "$DCD_TOOLS" && exec 9>"$folder.lock" && flock 9 || exit
    if [[ $(cat "$folder/recipe" 2>/dev/null) != "$recipe" ]]; then
        echo "Making the virtual machine's image in $folder" >&2
        quietly build_vm_image "$folder" && echo "$recipe" >"$folder/recipe" || exit
    fi
    echo "$folder"
)
