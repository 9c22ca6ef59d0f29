#!/bin/sh
# Stands in for the reader's own script of submits.
nestor submit --array 1-4 ./simulate {index}
