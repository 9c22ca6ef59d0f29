#!/bin/sh
# A parameter sweep: one run for each row of a table, gathered into resonance.csv.
#
#   nestor start --state-dir sweep-state -- examples/sweep/sweep.sh
#
# If it is cut off, the same command runs only the rows that are left.
set -eu
here=$(dirname "$0")

sweep=$(nestor submit --name oscillator --each-row "$here/parameters.csv" --time-limit 1m \
  python3 "$here/oscillator.py" --damping '{damping}' --frequency '{frequency}')
nestor wait "$sweep"

# An array's output comes in the order of its rows, whichever ended first.
{
  echo damping,frequency,amplitude
  nestor logs "$sweep"
} >resonance.csv
cat resonance.csv
