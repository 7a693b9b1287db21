# shellcheck shell=bash
# Sourced by check-slurm: fetches Slurm, and runs a cluster of it in namespaces.
# The packages are unpacked, never installed, since installing them would start services here.
image=$PWD/build-slurm
slurm_packages=(slurmctld slurmd slurm-client munge)
nodes=(n1 n2 n3 n4)
state=/run/cluster # the logs, the configuration, and the file server's own folder
share=/run/share   # where each node mounts that folder
declare -A node_pids

unpack_slurm() {
    local names name
    [ "$(cat "$image/unpacked" 2>/dev/null)" != "${slurm_packages[*]}" ] || return 0
    say "unpacking Slurm into $image"
    apt-cache show "${slurm_packages[0]}" >/dev/null 2>&1 || apt-get update -qq
    mapfile -t names < <(
        printf '%s\n' "${slurm_packages[@]}"
        apt-get --simulate --no-install-recommends install "${slurm_packages[@]}" |
            awk '$1 == "Inst" { print $2 }'
    )
    rm -rf "${image:?}"/{debs,tree}
    mkdir -p "$image"/{debs,tree}
    (cd "$image/debs" && quietly apt-get download "${names[@]}")
    for name in "$image"/debs/*.deb; do
        dpkg-deb --extract "$name" "$image/tree"
    done
    rm -r "$image/debs"
    for name in "$image"/tree/usr/sbin/*-wlm; do # the links that installing would have made
        [ ! -e "$name" ] || ln -s "${name##*/}" "${name%-wlm}"
    done
    echo "${slurm_packages[*]}" >"$image/unpacked"
}

# wait_until COMMAND...
wait_until() {
    local deadline=$((SECONDS + 180))
    until "$@"; do
        [ $SECONDS -lt $deadline ] || die "gave up waiting for: $*. The logs are in $image/run"
        sleep 0.3
    done
}

# A requeued job waits for cred_expire seconds. "urgent" preempts the other two partitions.
slurm_conf() {
    cat <<END
ClusterName=check
SlurmctldHost=head
AuthInfo=socket=/run/munge.socket,cred_expire=8
StateSaveLocation=$state/controller
SlurmdSpoolDir=/run/node
SlurmdPidFile=/run/node/slurmd.pid
SlurmdParameters=config_overrides
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
SelectType=select/linear
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=0
NodeName=$(IFS=, && echo "${nodes[*]}") CPUs=2
PartitionName=grace Nodes=ALL PriorityTier=1 GraceTime=5
PartitionName=abrupt Nodes=ALL PriorityTier=1 GraceTime=0 Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
END
}

# Gives each node a network namespace, on a bridge that leads nowhere else.
make_network() {
    local node number=1
    hostname head
    ip link set lo up
    ip link add name switch up type bridge
    ip address add 10.0.0.1/24 dev switch
    printf '127.0.0.1 localhost\n10.0.0.1 head\n' >$state/hosts
    for node in "${nodes[@]}"; do
        number=$((number + 1))
        ip netns add "$node"
        ip link add name "$node" up master switch type veth peer name eth0 netns "$node"
        ip -n "$node" address add "10.0.0.$number/24" dev eth0
        ip -n "$node" link set eth0 up
        ip -n "$node" link set lo up
        echo "10.0.0.$number $node" >>$state/hosts
    done
    mount --bind $state/hosts /etc/hosts
}

# run_node NAME: the first process of a node. To h5writerd a node is another host: it has its own
# name, boot id, pids and runtime folder, and its own mount of the share, whose locks no other sees.
run_node() {
    hostname "$1"
    mount -t tmpfs node /run/node
    cat /proc/sys/kernel/random/uuid >/run/node/boot_id
    mount --bind /run/node/boot_id /proc/sys/kernel/random/boot_id
    cd /
    umount --lazy "$share" # the head's own mount
    bindfs "$state/served" "$share"
    slurmd -D -b -N "$1" &
    wait
}

boot_node() {
    state=$state share=$share nsenter --net="/run/netns/$1" \
        unshare --mount --uts --pid --mount-proc --kill-child \
        bash -ec "$(declare -f run_node); run_node $1" >>"$state/$1.log" 2>&1 &
    node_pids[$1]=$!
    disown
}

# Sends SIGKILL to all that runs on a node, with its slurmd and its mount.
crash_node() {
    kill -KILL "${node_pids[$1]}"
}

# signal_mount SIGNAL NODE: STOP makes the share hang on that node, and CONT brings it back.
signal_mount() {
    kill "-$1" "$(pgrep --exact --parent "$(pgrep --parent "${node_pids[$2]}")" bindfs)"
}

all_nodes_idle() {
    [ "$(sinfo --noheader --partition urgent --format '%D %t' 2>/dev/null)" = "${#nodes[@]} idle" ]
}

# Only for a process that has mount, network, host name and pid namespaces of its own.
start_cluster() {
    local node
    mount -t overlay slurm -o "ro,lowerdir=$image/tree/usr:/usr" /usr
    mount -t tmpfs -o mode=755 run /run
    rm -rf "$image/run"
    mkdir -p "$image"/run/{served,controller} $state $share /run/node
    mount --bind "$image/run" $state
    mount --bind $state/served $share
    make_network
    export SLURM_CONF=$state/slurm.conf
    slurm_conf >$SLURM_CONF
    mungekey --keyfile /run/munge.key
    munged --key-file /run/munge.key --socket /run/munge.socket --pid-file /run/munge.pid \
        --seed-file /run/munge.seed --log-file /run/munge.log
    slurmctld -D >$state/head.log 2>&1 &
    for node in "${nodes[@]}"; do
        boot_node "$node"
    done
    wait_until all_nodes_idle
}
