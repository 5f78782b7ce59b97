#!/bin/sh
#PBS -N fails
#PBS -l select=1:ncpus=1
#PBS -l walltime=00:02:00

sleep 3
echo "this job fails on purpose, to show that its status and errors come back" >&2
exit 3
