#!/bin/sh
#PBS -N two-ranks
#PBS -l select=1:ncpus=2:mpiprocs=2
#PBS -l walltime=00:02:00

# The node file has a line for each rank, as mpirun expects.
rank=0
while read -r node; do
    echo "rank $rank has a cpu on $node"
    rank=$((rank + 1))
done < "$PBS_NODEFILE"
sleep 1
