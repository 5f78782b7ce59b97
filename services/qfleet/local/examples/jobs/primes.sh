#!/bin/sh
#PBS -N primes
#PBS -l select=1:ncpus=1
#PBS -l walltime=00:02:00

echo "There are $(seq 2 100000 | factor | grep -c '^[0-9]*: [0-9]*$') primes below 100,000"
sleep 3
