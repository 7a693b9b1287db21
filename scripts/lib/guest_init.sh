#!/boot/busybox sh
# shellcheck shell=dash
# The first process of check-shares' guest: borrows the host's programs, and runs guest_main.sh.
set -eu
/boot/busybox mkdir -p /boot/bin /proc /sys /dev /usr /host/usr /host/packages /exchange /out
/boot/busybox --install -s /boot/bin
PATH=/boot/bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
stty -onlcr
while read -r module; do
    insmod "/boot/$module"
done </boot/modules

nine_p=trans=virtio,version=9p2000.L,msize=512000
borrow() {
    mkdir -p "$2"
    mount -t 9p -o "$nine_p,ro,cache=loose" "$1" "$2"
}

borrow usr /host/usr
borrow packages /host/packages
mount -t overlay -o ro,lowerdir=/host/packages/usr:/host/usr usr /usr
ln -s usr/bin usr/sbin usr/lib usr/lib64 /
mkdir -m 1777 /tmp
chmod 755 /root # the checkout or its Python may lie there
n=0
while IFS= read -r folder; do
    borrow "folder$n" "$folder"
    n=$((n + 1))
done </folders
mount -t 9p -o "$nine_p" exchange /exchange
mount -t 9p -o "$nine_p" out /out

status=0
# shellcheck disable=SC2016 # the inner shell expands it
/bin/bash -c 'source /settings; source "$root/scripts/lib/guest_main.sh"' || status=$?
echo $status >/exchange/status
stty onlcr # waits until the console has sent everything
poweroff -n -f
