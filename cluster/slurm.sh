#!/usr/bin/env bash
# With avshards' environment active: sbatch cluster/slurm.sh SOURCE CACHE [FLAGS]
# On one node this script is not needed: `avshards preprocess` keeps to the cores that it is given.
#SBATCH --job-name=avshards
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --signal=B:TERM@60
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
# Ray's sockets need a short path, and jobs that share a node need their own folders and ports.
export RAY_TMPDIR=/tmp/ray-$SLURM_JOB_ID
port=$((20000 + SLURM_JOB_ID % 10000))
head=$SLURMD_NODENAME
memory=$((SLURM_CPUS_PER_TASK * 400 * 1000 * 1000))
start=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --object-store-memory="$memory" --min-worker-port=0
  --max-worker-port=0 --dashboard-agent-listen-port=0)
# From Slurm 22.05, srun does not inherit this from the job, and a node's workers would share one core.
step=(srun --cpus-per-task="$SLURM_CPUS_PER_TASK")

# Slurm ends these steps with the job, so no `ray stop`, which would end other jobs' Ray too, is needed.
"${step[@]}" --nodes=1 --ntasks=1 --nodelist="$head" "${start[@]}" --head --port="$port" --include-dashboard=false &
head_step=$!
until ray health-check --address="$head:$port" 2>/dev/null; do
  kill -0 "$head_step"
  sleep 2
done
if ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  "${step[@]}" --nodes="$others" --ntasks="$others" --exclude="$head" --no-kill --kill-on-bad-exit=0 \
    "${start[@]}" --address="$head:$port" &
fi

# By exec, the signal before the time limit reaches the job, which then saves its open shard.
exec avshards preprocess --address "$head:$port" "$@"
