#!/bin/sh
#PBS -N checksum
#PBS -l select=1:ncpus=1:mem=256mb
#PBS -l walltime=00:02:00

# TMPDIR is the job's own, and is removed when the job ends.
head -c 16777216 /dev/zero > "$TMPDIR/zeros"
echo "SHA-256 of 16 MiB of zeros: $(sha256sum < "$TMPDIR/zeros" | cut -c 1-32)..."
sleep 3
