#!/bin/bash
# Trains under SLURM, and goes back into the queue until the run is finished:
#
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 examples/train.sbatch \
#       CONFIG --out RUN [key=value ...]
#
# Submit it from a shell in which `ncf` is on the path. Ask for one task per device.
#
#SBATCH --job-name=ncf
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

NOT_FINISHED=75
# Ends the loop if one step, or the evaluation, never fits in the time limit.
MOST_RESTARTS=200

export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
export PYTHONUNBUFFERED=1

# Ranks stop each other. If SLURM did, it could kill the one that is still writing.
srun --kill-on-bad-exit=0 ncf train "$@" trainer.progress=false \
    trainer.devices="$SLURM_NTASKS_PER_NODE" trainer.num_nodes="$SLURM_JOB_NUM_NODES"
status=$?

# SLURM itself requeues a job that is pre-empted, and scancel ends this script before it gets here.
if ((status == NOT_FINISHED && ${SLURM_RESTART_COUNT:-0} < MOST_RESTARTS)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
