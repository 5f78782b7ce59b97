#!/bin/sh
#PBS -N hello
#PBS -l select=1:ncpus=1
#PBS -l walltime=00:02:00

echo "Hello from job $PBS_JOBID, running as $(id -un) on node $(cat "$PBS_NODEFILE")"
sleep 3
