# shellcheck shell=bash disable=SC2154 # check-shares wrote the settings
# Runs as root in check-shares' guest: makes it a system with a user and a share, and then runs the
# command. The user stops and starts the server with `share`, which passes the request to root.
set -euo pipefail
export PATH=/usr/sbin:/usr/bin:/boot/bin LANG=C.UTF-8
source "$root/scripts/lib/guest_servers.sh"

set_up_system() {
    cp -rn /host/packages/etc /
    mkdir -p /run/bin /var/{lib,log,cache} /dev/shm /home/user
    chmod 1777 /dev/shm
    ln -s /run /var/run
    ln -s /proc/self/fd /dev/fd
    ln -s /proc/self/mounts /etc/mtab
    printf '%s\n' root:x:0:0::/:/bin/bash "user:x:$uid:$uid::/home/user:/bin/bash" \
        nobody:x:65534:65534::/:/bin/false _rpc:x:101:65534::/:/bin/false >/etc/passwd
    printf '%s\n' root:x:0: "user:x:$uid:" nogroup:x:65534: >/etc/group
    echo '127.0.0.1 localhost guest' >/etc/hosts
    chown user /home/user
    hostname guest
    busybox ip link set lo up
    modprobe virtio_blk
}

serve_requests() {
    local request
    while read -r request </run/requests; do
        set +e # not `step || ...`, under which a step would carry on after an error
        (
            set -e
            [[ $request == stop || $request == start ]]
            "${request}_$family"
        ) >>/var/log/share 2>&1
        echo $? >/run/replies
    done
}

offer_share_command() {
    mkfifo -m 666 /run/requests /run/replies
    cat >/run/bin/share <<'END'
#!/bin/sh
echo "$1" >/run/requests
read -r status </run/replies
[ "$status" = 0 ] || cat /var/log/share >&2
exit "$status"
END
    chmod 755 /run/bin/share
    serve_requests &
}

set_up_system
mkdir -p /share/{here,other}
trap 'cat /var/log/share >&3; dmesg | tail >&3' EXIT
exec 3>&2
"set_up_$family" >/var/log/share 2>&1
trap - EXIT
offer_share_command

cd "$root"
setpriv --reuid "$account" --regid "$account" --clear-groups env HOME=/home/user OUT=/out \
    PATH="$root/build:$root/.venv/bin:/run/bin:$PATH" PYTHONPATH="$root/client/python" \
    H5WRITERD_DAEMON="$root/build/h5writerd" H5WRITERD_TEST_SHARE="$kind" COLUMNS=140 \
    bash -c "$command"
