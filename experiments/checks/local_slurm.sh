#!/usr/bin/env bash
# Starts Slurm as one node on this machine, submits a batch, requeues a running job, and gathers the results.
# Then it kills a job, and lets another run out of memory. `status` must show each as failed.
# Run it as root on a scratch Debian machine: ./run experiments/checks/local_slurm.sh
set -euo pipefail
command -v slurmctld >/dev/null || { apt-get update -qq; DEBIAN_FRONTEND=noninteractive apt-get install -y -qq slurm-wlm munge >/dev/null; }
work=$(mktemp -d)
chmod 755 "$work"
mkdir "$work/state" "$work/spool"
export SLURM_CONF=$work/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge.socket,cred_expire=5
SchedulerParameters=sched_interval=2
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=1
JobAcctGatherParams=OverMemoryKill
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=debug Nodes=ALL Default=YES State=UP
CONF
mungekey --create --keyfile "$work/munge.key"
munged --foreground --force --key-file "$work/munge.key" --socket "$work/munge.socket" --pid-file "$work/munge.pid" --seed-file "$work/munge.seed" 2>"$work/munge.log" &
sleep 1
slurmctld -D 2>"$work/slurmctld.log" &
slurmd -D 2>"$work/slurmd.log" &
trap 'kill $(jobs -p)' EXIT

wait_for() { for _ in $(seq 240); do eval "$1" && return; sleep 1; done; tail "$work"/*.log; exit 1; }
ends_as_failed() {
  wait_for '[ -z "$(squeue -h)" ]'
  local status=0
  rsa-jax status "$1" | tee "$work/status" || status=$?
  [ "$status" = 3 ] && grep -q ': failed' "$work/status"
}
wait_for 'sinfo -h -o %t 2>/dev/null | grep -q idle'
rsa-jax example trials "$work/study"
rsa-jax batch "$work/study/study.toml" --each subject --out "$work/out" --slurm 2 --partition debug --cpus 1 --memory 3 --time 10
wait_for 'compgen -G "$work/out/s*/run.json" >/dev/null'
# The signal that Slurm sends before it pre-empts a job. The job must requeue itself.
job=$(squeue -h -t running -o %i | head -1)
scancel --signal=USR2 "$job"
wait_for 'scontrol show job "$job" | grep -q Restarts=1'
wait_for '[ -z "$(squeue -h)" ]'
rsa-jax status "$work/out" | tee "$work/status"
grep -q '^28 converged\.' "$work/status"

rsa-jax batch "$work/study/study.toml" --each subject --out "$work/killed" --slurm 1 --cpus 1 --sbatch comment=doomed
wait_for 'squeue -h -t running -o %k | grep -q doomed'
sleep 2
scancel --signal=KILL --full "$(squeue -h -t running -o %i)"
ends_as_failed "$work/killed"

rsa-jax batch "$work/study/study.toml" --each subject --out "$work/starved" --slurm 1 --cpus 1 --sbatch mem-per-cpu=200M
ends_as_failed "$work/starved"
grep -i 'exceeded.* memory' "$work"/starved/.slurm/*.err
