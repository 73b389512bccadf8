# shellcheck shell=bash
# Starts a one-node Slurm cluster with the partitions `cpu` and `gpu`. It is sourced in private namespaces.
state=$(mktemp -d)
chmod 755 "$state"
trap 'rm -rf "$state"' EXIT
hostname localhost
# If 127.0.0.1 is the only address, `getaddrinfo` treats IPv4 as not configured.
ip address add 127.0.0.2/8 dev lo
head -c 128 /dev/urandom > "$state/key"
chmod 600 "$state/key"
export SLURM_CONF=$state/slurm.conf PATH=$PATH:/usr/sbin
cat > "$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=cpu Nodes=localhost Default=YES
PartitionName=gpu Nodes=localhost
END
munged --foreground --force --socket="$state/munge" --key-file="$state/key" --pid-file="$state/munged.pid" \
    --seed-file="$state/seed" > munged.log 2>&1 &
retry test -S "$state/munge"
slurmctld -D > slurmctld.log 2>&1 &
slurmd -D > slurmd.log 2>&1 &
retry bash -c 'sinfo --noheader --format=%t | grep -x idle'
