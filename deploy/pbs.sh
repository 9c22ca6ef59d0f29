#!/bin/bash
#PBS -N ensemble
#PBS -l select=4:ncpus=32
#PBS -l place=scatter:excl
#PBS -l walltime=2:00:00
#PBS -j oe
#
# One instance over the whole allocation: `qsub pbs.sh`. Submit it again to finish what is left.
# For Torque, replace the select and place lines with `-l nodes=4:ppn=32`.

cd "$PBS_O_WORKDIR" || exit
exec nestor start --state-dir ensemble-state -- ./ensemble.sh
