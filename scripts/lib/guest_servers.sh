# shellcheck shell=bash disable=SC2154 # check-shares wrote the settings
# The file systems of check-shares' guest. Each family has set_up_, which mounts /share/here and
# /share/other, stop_, which takes it away under its users, and start_, which brings it back.
# shellcheck disable=SC2034 # guest_main.sh uses it
case $kind in
nfs*) family=nfs ;;
smb*) family=smb ;;
9p) family=diod ;;
9p-qemu) family=virtfs ;;
ntfs | exfat) family=drive ;;
esac

# eventually COMMAND...: tries for a minute.
eventually() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        [ $SECONDS -lt $deadline ] || return 1
        sleep 0.1
    done
}

# launch COMMAND...: starts the server, in a process group of its own.
launch() {
    setsid "$@" </dev/null &
    echo $! >/run/server.pid
    disown
}

server_has_ended() {
    ! kill -0 -- "-$(cat /run/server.pid)" 2>/dev/null
}

end_server() {
    kill "-$1" -- "-$(cat /run/server.pid)"
    eventually server_has_ended
}

listens_on() {
    busybox netstat -ltn | grep ":$1 "
}

make_server_disk() {
    modprobe -a crc32c_generic ext4
    mkfs.ext4 -q -E nodiscard,lazy_journal_init /dev/vda
    mkdir /share/server
    mount -o noinit_itable /dev/vda /share/server
    chown user: /share/server
}

set_up_nfs() {
    local options=vers=4.2
    [ "$kind" != nfs3 ] || options=vers=3
    [ "$kind" != nfs3-nolock ] || options=vers=3,nolock
    make_server_disk
    modprobe -a nfsd nfsv3 nfsv4
    mkdir -p /var/lib/nfs/{sm,sm.bak,nfsdcld} /run/{rpc_pipefs,rpcbind}
    touch /var/lib/nfs/{etab,rmtab}
    mount -t nfsd nfsd /proc/fs/nfsd
    mount -t rpc_pipefs pipefs /run/rpc_pipefs
    echo '/share/server 127.0.0.0/8(rw,no_subtree_check,fsid=1)' >/etc/exports
    # NFS 4 reaches an export from a root, and the initramfs cannot be exported as one.
    [[ $kind == nfs3* ]] || sed -i s/fsid=1/fsid=0/ /etc/exports
    local export=/share/server
    [[ $kind == nfs3* ]] || export=/
    rpcbind
    rpc.statd --no-notify
    nfsdcld
    start_nfs
    # Another address and another name make the second mount a client of its own.
    mount -t nfs -o "$options,nosharecache" "127.0.0.1:$export" /share/here
    echo other >/sys/module/nfs/parameters/nfs4_unique_id
    mount -t nfs -o "$options,nosharecache" "127.0.0.2:$export" /share/other
}

start_nfs() {
    exportfs -r
    launch rpc.mountd --foreground
    rpc.nfsd --grace-time 10 --lease-time 10 4
    eventually rpcinfo -t 127.0.0.1 mountd 3
}

stop_nfs() {
    rpc.nfsd 0
    end_server TERM
    exportfs -f
}

set_up_smb() {
    local side options=user=user,password=guest,uid=$uid,gid=$uid,nosharesock
    [ "$kind" != smb-nobrl ] || options+=,nobrl
    make_server_disk
    modprobe -a cifs nls_utf8 cmac hmac md5 sha256_generic sha512_generic aes_generic ecb ccm gcm ctr
    mkdir -p /etc/samba /var/{lib/samba/private,log/samba,cache/samba} /run/samba
    cat >/etc/samba/smb.conf <<END
[global]
server role = standalone server
smb ports = 445
load printers = no
disable spoolss = yes
[share]
path = /share/server
read only = no
END
    printf 'guest\nguest\n' | smbpasswd -s -a user
    start_smb
    for side in here other; do
        mount -t cifs -o "$options" //127.0.0.1/share "/share/$side"
    done
}

start_smb() {
    launch smbd --foreground --no-process-group
    eventually listens_on 445
}

stop_smb() {
    end_server KILL
}

set_up_diod() {
    make_server_disk
    modprobe 9pnet_fd
    start_diod
}

# Linux's 9p client never reconnects, so a restart takes new mounts. Open files stay dead.
start_diod() {
    local side
    launch diod --foreground --no-auth --listen 127.0.0.1:564 --export /share/server
    eventually listens_on 564
    for side in here other; do
        umount --lazy --no-canonicalize "/share/$side" || true
        mount -t 9p -o trans=tcp,version=9p2000.L,aname=/share/server,uname=root,access=user \
            127.0.0.1 "/share/$side"
    done
}

stop_diod() {
    end_server KILL
}

# This server is the emulator, so its own folder is out of reach, and it cannot be restarted. The
# mounts are only detached: open files go on working, and paths lead nowhere.
set_up_virtfs() {
    chown user: /exchange/served
    mkdir /run/{here,other}
    mount -t 9p -o trans=virtio,version=9p2000.L here /run/here
    mount -t 9p -o trans=virtio,version=9p2000.L other /run/other
    start_virtfs
}

start_virtfs() {
    mount --bind /run/here /share/here
    mount --bind /run/other /share/other
}

stop_virtfs() {
    umount --lazy /share/{here,other}
}

# A drive has no server, and one mount, which /share/other shows again. Stopping ends its driver,
# which kills the open files and takes the mount away.
set_up_drive() {
    modprobe fuse
    case $kind in
    ntfs) mkntfs --quick --force --quiet /dev/vda ;;
    exfat) mkfs.exfat /dev/vda ;;
    esac
    start_drive
}

start_drive() {
    # A new device each time, since files that are still open on the old mount keep its device busy.
    modprobe loop
    local device
    device=$(losetup --find --show /dev/vda)
    case $kind in
    ntfs) launch ntfs-3g -o "no_detach,uid=$uid,gid=$uid" "$device" /share/here ;;
    exfat) launch mount.exfat-fuse -d -o "uid=$uid,gid=$uid" "$device" /share/here >/dev/null 2>&1 ;;
    esac
    eventually mountpoint -q /share/here
    mount --bind /share/here /share/other
}

stop_drive() {
    umount --lazy /share/other
    end_server TERM
}
