#!/bin/bash
#SBATCH --job-name=ensemble
#SBATCH --nodes=4
#SBATCH --exclusive
#SBATCH --time=2:00:00
#SBATCH --no-kill
#
# One instance over the whole allocation: `sbatch slurm.sbatch`.
# ensemble.sh submits the jobs. With --no-kill, the allocation outlives the loss of a node.
# From a login node: `nestor --uri ensemble-JOBID status`.

exec nestor start --state-dir "ensemble-$SLURM_JOB_ID" -- ./ensemble.sh
