#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=2
#SBATCH --requeue --open-mode=append
set -eu

# Each start of the job has a token of its own, which srun passes on to the ranks.
H5WRITERD_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export H5WRITERD_TOKEN

# The daemon picks a free port, and prints it once it owns the store.
coproc h5writerd --store logits.h5 --listen tcp://0.0.0.0:0 \
    --token-file /dev/stdin <<<"$H5WRITERD_TOKEN"
daemon=$!
read -r _ address _ <&"${COPROC[0]}"
trap 'kill "$daemon"; wait "$daemon"' EXIT

# The ranks ignore the SIGTERM that begins a grace time, and work until it ends.
srun bash -c 'trap "" TERM; exec "$@"' rank \
    python produce.py "tcp://$(hostname):${address##*:}"
