#!/bin/bash
# A solve with a rank for each GPU. Activate the environment that has mpiamp and CuPy, then:
#
#   sbatch slurm/gpu.sbatch problem.h5 -o result.h5 [other options of `mpiamp solve`]
#
# Ask for as many tasks as GPUs. Only vectors pass through MPI, so it need not know about CUDA.
#
##SBATCH --account=YOUR_ACCOUNT
##SBATCH --partition=YOUR_GPU_PARTITION
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --mem=0
#SBATCH --time=00:30:00
#SBATCH --job-name=mpiamp-gpu
#SBATCH --output=%x-%j.log
# Two minutes before the limit the solve stops, and writes the estimate that it has.
#SBATCH --signal=USR1@120
set -euo pipefail

SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-$(python -m mpiamp info --srun-mpi)}
export SLURM_MPI_TYPE
# srun does not always inherit --cpus-per-task. --wait ends the other ranks if one is killed.
mpiamp() { srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --wait=5 python -m mpiamp "$@"; }

mpiamp info
# Of an option that is given twice, the last counts.
mpiamp solve --device cuda -o "result-$SLURM_JOB_ID.h5" "$@"
