# shellcheck shell=bash
# Sourced by check-shares: fetches the guest's kernel and servers, and makes its first file system.
# The packages are unpacked, never installed, since installing them would start services here.
image=$PWD/build-shares
guest_packages=(linux-image-amd64 busybox-static kmod e2fsprogs strace util-linux mount
    nfs-kernel-server netbase libtirpc-common samba cifs-utils diod ntfs-3g exfat-fuse exfatprogs)
boot_modules=(virtio_pci 9pnet_virtio 9p overlay)

# The packages, and whatever they need that this system lacks: the guest sees this system's /usr.
packages_to_unpack() {
    apt-cache depends "${guest_packages[0]}" | awk '$1 == "Depends:" { print $2 }'
    printf '%s\n' "${guest_packages[@]:1}"
    apt-get --simulate --no-install-recommends install "${guest_packages[@]:1}" |
        awk '$1 == "Inst" { print $2 }'
}

unpack_packages() {
    local names name
    say "unpacking the guest's packages into $image"
    apt-cache show "${guest_packages[0]}" >/dev/null 2>&1 || as_root apt-get update -qq
    mapfile -t names < <(packages_to_unpack | sort -u)
    rm -rf "${image:?}"/{debs,tree}
    mkdir -p "$image"/{debs,tree/usr/{bin,sbin,lib}}
    ln -s usr/{bin,sbin,lib} "$image/tree"
    (cd "$image/debs" && quietly apt-get download "${names[@]}")
    for name in "$image"/debs/*.deb; do
        dpkg-deb --fsys-tarfile "$name" |
            tar -x -C "$image/tree" --keep-directory-symlink --no-same-owner --no-same-permissions
    done
    rm -r "$image/debs"
    kmod depmod --basedir "$image/tree" "$(kernel_release)"
}

# kmod TOOL [ARGUMENT]...: the package's own links to it are absolute, and work only in the guest.
kmod() {
    (exec -a "$1" "$image/tree/bin/kmod" "${@:2}")
}

kernel_release() {
    basename "$image"/tree/lib/modules/*
}

prepare_image() {
    mkdir -p "$image"
    (
        flock 9
        [ "$(cat "$image/unpacked" 2>/dev/null)" != "${guest_packages[*]}" ] || exit 0
        unpack_packages
        echo "${guest_packages[*]}" >"$image/unpacked"
    ) 9>"$image/lock"
}

# make_initramfs FOLDER: adds what the boot needs to the folder, and prints it as an archive.
make_initramfs() {
    local module
    mkdir -p "$1/boot"
    cp "$image/tree/bin/busybox" "$1/boot/"
    cp scripts/lib/guest_init.sh "$1/init"
    chmod 755 "$1" "$1/init"
    kmod modprobe --dirname "$image/tree" --set-version "$(kernel_release)" \
        --all --show-depends "${boot_modules[@]}" | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        while read -r module; do
            cp "$module" "$1/boot/"
            echo "${module##*/}"
        done >"$1/boot/modules"
    (cd "$1" && find . | boot/busybox cpio -o -H newc -R 0:0 2>/dev/null)
}
