#!/bin/bash
#BSUB -J ensemble
#BSUB -n 128
#BSUB -R "span[ptile=32]"
#BSUB -W 2:00
#BSUB -o ensemble.%J.out
#
# One instance over the whole allocation: `bsub < lsf.sh`. Submit it again to finish what is left.

exec nestor start --state-dir ensemble-state -- ./ensemble.sh
