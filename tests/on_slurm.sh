#!/usr/bin/env bash
# Runs the smoke preset on a private one-node Slurm and locally, and compares the numbers.
# Needs root and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "${1:-}" != --inside ]; then
    ./run true # install while there is still a network
    # Private network, mount and PID namespaces: no other Slurm is reachable, and no daemon survives.
    exec unshare --net --mount --pid --fork --kill-child --mount-proc "$0" --inside
fi

temp_dir=$(mktemp -d)
trap 'rm -rf "$temp_dir"' EXIT
chmod 755 "$temp_dir"
mkdir "$temp_dir/etc" "$temp_dir/state" "$temp_dir/spool"
ip link set lo up
# With 127.0.0.1 alone, glibc reports no IPv4 interface, and Slurm cannot resolve any address.
ip address add 127.0.0.2/8 dev lo

mungekey --create --keyfile "$temp_dir/munge.key"
munged --force --key-file "$temp_dir/munge.key" --socket "$temp_dir/munge.socket" \
    --pid-file "$temp_dir/munge.pid" --log-file "$temp_dir/munge.log" --seed-file "$temp_dir/munge.seed"

cat >"$temp_dir/etc/slurm.conf" <<CONF
ClusterName=offlist
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$temp_dir/munge.socket
StateSaveLocation=$temp_dir/state
SlurmdSpoolDir=$temp_dir/spool
SlurmctldPidFile=$temp_dir/slurmctld.pid
SlurmdPidFile=$temp_dir/slurmd.pid
SlurmctldLogFile=$temp_dir/slurmctld.log
SlurmdLogFile=$temp_dir/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
MinJobAge=86400
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=$(nproc) RealMemory=8000
PartitionName=main Nodes=ALL Default=YES State=UP
CONF
# SLURM_CONF would not reach the srun that the plugin calls inside each job.
mount --bind "$temp_dir/etc" /etc/slurm
slurmctld
slurmd
timeout 60 bash -c 'until sinfo --noheader --format=%T | grep -q idle; do sleep 1; done'

smoke_arguments=(--configfile config/smoke.yaml --config)
./run snakemake --profile profiles/slurm --slurm-no-account --slurm-status-command squeue \
    --slurm-init-seconds-before-status-checks 5 "${smoke_arguments[@]}" out="$temp_dir/slurm"
./run snakemake --cores 2 --quiet all "${smoke_arguments[@]}" out="$temp_dir/local"

echo "Slurm completed $(squeue --noheader --states=COMPLETED | wc -l) jobs."
cmp "$temp_dir"/{slurm,local}/report/numbers.json
cmp "$temp_dir"/{slurm,local}/report/chapter.pdf
echo "numbers.json and chapter.pdf are the same on Slurm and locally."
