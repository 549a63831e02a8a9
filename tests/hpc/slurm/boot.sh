#!/usr/bin/env bash
# Runs inside new mount and network namespaces: starts MUNGE, Slurm's controller and its nodes, until stdin ends.
# Arguments: the unpacked packages, the cluster's folder, and for each node NAME or NAME:CPU.
set -euo pipefail
tree=$1 folder=$2
shift 2
export PATH=$PATH:/usr/sbin:/sbin SLURM_CONF=$folder/slurm.conf

for part in bin sbin lib; do  # Not all of /usr, since a GPU's driver is often mounted under /usr/local.
    mount -t overlay overlay -o "lowerdir=$tree/usr/$part:/usr/$part" "/usr/$part"
done
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # With 127.0.0.1 as its only address, the resolver takes IPv4 to be off.

trap 'kill $(jobs -p); wait' EXIT
mungekey --create --keyfile "$folder/key"
munged --foreground --force --key-file "$folder/key" --socket "$folder/munge" \
    --pid-file "$folder/munge.pid" --seed-file "$folder/seed" &
until [[ -S $folder/munge ]]; do sleep 0.05; done
slurmctld -D &
for node in "$@"; do
    as_cpu=()
    [[ $node == *:* ]] && as_cpu=(setarch "${node#*:}")
    # Each node has a login-only folder of its own, as real nodes have their own /tmp.
    unshare --mount sh -c 'mount -t tmpfs tmpfs "$0" && exec "$@"' "$folder/login-only" \
        "${as_cpu[@]}" slurmd -D -N "${node%:*}" &
done
touch "$folder/booted"
cat
