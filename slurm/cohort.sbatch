#!/bin/bash
# Fits, fine-maps and tests a trait on one PLINK cohort, and predicts it on another. The log has its heritability.
# Activate the environment that has mpiamp, then:
#
#   sbatch slurm/cohort.sbatch 'train/chr*.pgen' new.bed [traits.txt --target height ...]
#
# Words after the two cohorts go to `mpiamp solve`. Set COVARIATES to a table that covers both cohorts.
# Ranks share out the samples, so give each some thousands. `mpiamp plan` tells the memory and the time.
#
##SBATCH --account=YOUR_ACCOUNT
##SBATCH --partition=YOUR_PARTITION
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --job-name=mpiamp-cohort
#SBATCH --output=%x-%j.log
# Two minutes before the limit the solve stops, and writes the estimate that it has.
#SBATCH --signal=USR1@120
set -euo pipefail

usage="give the cohort to fit and the cohort to predict"
train=${1:?$usage} new=${2:?$usage}
shift 2
result=result-$SLURM_JOB_ID.h5

SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-$(python -m mpiamp info --srun-mpi)}
export SLURM_MPI_TYPE
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --wait=5 \
  python -m mpiamp solve "$train" "$@" ${COVARIATES:+--covariates "$COVARIATES"} \
  --association "tests-$SLURM_JOB_ID.csv" -o "$result"
python -m mpiamp predict "$result" "$new" ${COVARIATES:+--covariates "$COVARIATES"} -o "predictions-$SLURM_JOB_ID.csv"
python -m mpiamp plot "$result" -o "genome-$SLURM_JOB_ID.png"
