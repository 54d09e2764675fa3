#!/bin/bash
# Train in a Slurm job, on one node or several, for as many time limits as it takes. See docs/slurm.md.
#
#     sbatch -c 16 --mem 32G -t 4:00:00 experiments/slurm.sbatch ant --run.seed 1
#     sbatch -N 3 -c 32 --mem 64G --gpus-per-node 1 -t 4:00:00 experiments/slurm.sbatch ant --run.dir runs/ant \
#         --learner.compile true
#
#SBATCH --job-name=vmpo
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

say() { echo "slurm.sbatch: $*" >&2; }

# Left to itself, Ray counts the whole machine.
limit_ray() {
    local cpus=$SLURM_CPUS_ON_NODE gpus=${SLURM_GPUS_ON_NODE:-0}
    local megabytes=${SLURM_MEM_PER_NODE:-$((SLURM_MEM_PER_CPU * cpus + SLURM_MEM_PER_GPU * gpus))}
    export RAY_OVERRIDE_RESOURCES="{\"CPU\": $cpus, \"GPU\": $gpus}"
    if ((megabytes)); then export RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES=$((megabytes * 2**20 * 3 / 10)); fi
}

# srun runs this on each node. The workers look up the head's IP address, since on Debian and Ubuntu a node's own name
# leads to loopback. All read that back, and then a worker reads Ray's address. Once Ray is up, each prints that address.
# It ends Ray when its input closes, after a last line with the run's exit status.
ray_node() {
    trap '' TERM  # the run needs Ray in order to save
    local head=$1 host=$2 head_ip role address folder line status
    if [[ $SLURMD_NODENAME == "$head" ]]; then
        read -r head_ip || exit
        role=(--head --node-ip-address="$head_ip" --port=0 --include-dashboard=false)
        role+=(--ray-client-server-port=$((20000 + SLURM_JOB_ID % 10000)))  # unused, but it can be neither off nor 0
    else
        read -r head_ip _ < <(getent ahostsv4 "$host") || { say "$SLURMD_NODENAME cannot look up $host"; exit 1; }
        echo "$head_ip"
        read -r _ && read -r address || exit
        role=(--address="$address")
    fi
    folder=$(mktemp -d "${RAY_TMPDIR:-/tmp}/vmpo-XXXXXX") || exit
    echo '{}' >"$folder/ray_bootstrap_config.yaml"  # with this in its home, Ray asks no cloud where it is
    limit_ray
    local sheltered='import os, signal, sys
os.setpgrp(); signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM}); os.execvp("ray", sys.argv[1:])'
    # Ray opens the folder that it is given to every user, so it gets one inside ours.
    PYTHONUSERBASE=${PYTHONUSERBASE:-$HOME/.local} HOME=$folder python3 -c "$sheltered" \
        ray start --block "${role[@]}" --temp-dir="$folder/ray" \
        --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 &>"$folder/start.log" &
    disown
    until [[ -s $folder/ray/ray_current_cluster ]]; do
        kill -0 $! 2>/dev/null || { cat "$folder/start.log" >&2; say "Ray's logs are in $folder"; exit 1; }
        sleep 0.2
    done
    echo "$(<"$folder/ray/ray_current_cluster")"
    while read -r line; do status=$line; done
    kill -KILL -- -$!
    if [[ $status == 1 ]]; then say "Ray's logs are in $folder on $SLURMD_NODENAME"; else rm -rf "$folder"; fi
}

# Sets `address`. It waits for every node, since a run counts the cluster's CPUs at its start.
start_cluster() {
    local host head_ip node
    host=$(scontrol show node "$SLURMD_NODENAME" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
    RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
    export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=  # or the head reports that they are off
    export RAY_JOB_CONFIG_JSON_ENV_VAR="{\"runtime_env\": {\"env_vars\": {\"HOME\": \"$HOME\"}}}"  # for the roles
    coproc srun --nodes="$nodes" --ntasks="$nodes" --ntasks-per-node=1 --whole --cpu-bind=none --export=ALL \
        --kill-on-bad-exit --wait=0 bash -c "$(declare -f say limit_ray ray_node); ray_node $SLURMD_NODENAME $host"
    exec {from_nodes}<&"${COPROC[0]}" {to_nodes}>&"${COPROC[1]}" {COPROC[1]}>&-
    for ((node = 1; node < nodes; node++)); do read -r -u "$from_nodes" head_ip || return; done
    echo "$head_ip" >&"$to_nodes"
    read -r -u "$from_nodes" address && echo "$address" >&"$to_nodes" || return
    for ((node = 1; node < nodes; node++)); do read -r -u "$from_nodes" _ || return; done
}

stop_cluster() {
    (echo "$status" >&"$to_nodes") 2>/dev/null  # srun may have gone
    exec {to_nodes}>&-
    wait
}

# USR1 warns of the time limit. TERM is scancel, or a pre-emption, which Slurm requeues by itself.
hear() {
    [[ -z $heard && $run ]] && kill -TERM "$run" 2>/dev/null  # only once: a second would not wait for the save
    [[ $heard == TERM ]] || heard=$1
    interrupted=1
}
heard='' run=''
trap 'hear USR1' USR1
trap 'hear TERM' TERM

[[ $SLURM_JOB_ID ]] || { say "submit this script with sbatch"; exit 2; }
command -v vmpo >/dev/null || PATH=$PWD/.venv/bin:$PATH
command -v vmpo >/dev/null || { say "vmpo is not on PATH. Activate its environment, then submit again"; exit 2; }
job=$SLURM_JOB_ID nodes=$SLURM_JOB_NUM_NODES restarts=${SLURM_RESTART_COUNT:-0}
[[ $SLURM_ARRAY_JOB_ID ]] && job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID  # a bare id can mean the whole array

# `vmpo resume` takes the flags, but not the preset or file.
config=() flags=() named='' flag=''
for word; do
    if [[ $word == --* || $flag ]]; then flags+=("$word"); else config+=("$word"); fi
    if [[ $word == --run.dir=* ]]; then named=${word#*=}; elif [[ $flag == --run.dir ]]; then named=$word; fi
    if [[ $word == --* && $word != *=* ]]; then flag=$word; else flag=''; fi
done
dir=${named:-runs/slurm-$job}
dir=${dir/#\~\//$HOME/}
command=(train "${config[@]}")
# Job ids come round again, so a new job goes on only with a run that it was told of.
[[ -f $dir/config.toml && ($named || $restarts -gt 0) ]] && command=(resume "$dir")
checkpoints() { echo "$dir"/checkpoints/round-*.pt; }
before=$(checkpoints)
say "job $job, start $((restarts + 1)), on $SLURM_JOB_NODELIST: ${command[0]} $dir"

address='' device=cpu
if ((nodes == 1)); then limit_ray; else start_cluster || { say "Ray did not start on every node"; exit 1; }; fi
((SLURM_GPUS_ON_NODE)) && device=cuda
# These three replace what an earlier job left in the run's config. The user's flags come later, and so win.
vmpo "${command[@]}" --cluster.address "$address" --cluster.samplers 0 --learner.device "$device" \
    "${flags[@]}" --run.dir "$dir" &
run=$! interrupted=1
[[ $heard ]] && kill -TERM "$run"
while [[ $interrupted ]]; do
    interrupted=''
    wait "$run"
    status=$?
done
run=''
((nodes == 1)) || stop_cluster

if [[ $heard == USR1 && $status == 143 ]]; then
    if [[ $restarts -gt 0 && $(checkpoints) == "$before" ]]; then
        say "this start saved nothing new, so the job is not requeued. Give it a longer --time"
    else
        say "the time limit is near: requeueing"
        scontrol requeue "$job" || say "Slurm refused. To go on, submit again with --run.dir ${dir@Q}"
    fi
fi
exit "$status"
