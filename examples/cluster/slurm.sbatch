#!/usr/bin/env bash
# Starts Ray on the nodes of a Slurm allocation, and makes a dataset on it. See docs/clusters.md.
#
#   sbatch --nodes 8 --time 4:00:00 examples/cluster/slurm.sbatch --input_dir CORPUS --output_dir OUT ...
#
# Submit it with the environment active that has this package and its ray extra, on a file system that all nodes share.
#
#SBATCH --job-name=tfrecord-pipeline
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail

most_restarts=20  # after a time limit
port=6379
address=$SLURMD_NODENAME:$port

# A new token for each start. It reaches the nodes in srun's environment.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_TMPDIR=${RAY_TMPDIR:-/tmp/ray-$SLURM_JOB_ID}  # Ray's logs and sockets, on each node's own disk
unset RAY_ADDRESS

# Slurm sends USR1 shortly before the time limit. After a pre-emption it sends TERM, and requeues the job by itself.
launcher=
is_out_of_time=
trap 'is_out_of_time=1; [ -z "$launcher" ] || kill "$launcher"' USR1

# Starts Ray on a node, in a step of its own, so that a node that fails takes no other with it. Slurm ends the steps
# with the job. Ray gives up if its start is slow, so it gets three attempts. Its object store holds no tokens.
start_ray() {
  srun --nodes 1 --ntasks 1 --cpu-bind none --nodelist "$1" sh -c '"$@" || "$@" || "$@"' sh \
    ray start --block --object-store-memory 200000000 "${@:2}" >/dev/null &
}
start_ray "$SLURMD_NODENAME" --head --port $port --include-dashboard false
head=$!
until sleep 5 && ray status --address "$address" 2>/dev/null | grep CPU >/dev/null; do
  kill -0 $head  # or the script ends here
done
for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
  [ "$node" = "$SLURMD_NODENAME" ] || start_ray "$node" --address "$address"  # the job uses it once it has joined
done

python -m pipeline create --runner ray --ray_address "$address" "$@" &
launcher=$!
[ -z "$is_out_of_time" ] || kill $launcher
status=0
wait $launcher || status=$?
if [ -n "$is_out_of_time" ]; then
  status=0
  wait $launcher || status=$?  # the signal ended the first wait
  if ((status != 0 && ${SLURM_RESTART_COUNT:-0} < most_restarts)); then
    scontrol requeue "$SLURM_JOB_ID"
  fi
fi
exit $status
