#!/bin/bash
#SBATCH --job-name=ensemble
#SBATCH --nodes=4
#SBATCH --exclusive
#SBATCH --time=2:00:00
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
#
# Goes back into Slurm's queue until the ensemble is done: `sbatch slurm-requeue.sbatch`.
# Nestor stops shortly before the time limit, and exits with 75 if work is left. A requeued job
# keeps its id, so the next run continues the same state directory.

max_restarts=20

# Slurm's SIGTERM means that the job was cancelled or preempted; what follows is Slurm's decision.
terminated=false
trap 'terminated=true' TERM

nestor start --state-dir "ensemble-$SLURM_JOB_ID" --stop-before 2m -- ./ensemble.sh
status=$?

if ((status == 75 && ${SLURM_RESTART_COUNT:-0} < max_restarts)) && ! $terminated; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
