#!/bin/bash
# An MPI ensemble: the volume of the unit ball in 2 to 6 dimensions, each from an MPI job of its own.
#
#   nestor start -- examples/mpi/ensemble.sh
#
# MPICC names the compiler, such as mpicc.mpich, and RANKS the size of each job.
set -eu
mpicc=${MPICC:-mpicc}
"$mpicc" -O2 "$(dirname "$0")/ball.c" -o ball -lm

# Nestor starts MPICH's ranks itself. Open MPI, which alone knows this option, needs its mpirun.
launcher=()
if "$mpicc" --showme:version &>/dev/null; then
  launcher=(--once "${mpicc/mpicc/mpirun}")
fi

ensemble=$(nestor submit --name ball --array 2-6 --tasks "${RANKS:-2}" "${launcher[@]}" ./ball '{index}')
nestor wait "$ensemble"
echo dimension,ranks,volume,error
nestor logs "$ensemble"
