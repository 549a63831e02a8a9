#!/bin/bash
# A job that checks the GPUs of all its nodes before it starts to train.
#   validator preflight --export preflight.pyz
#   sbatch train.sbatch
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32

# Activate the job's environment first, so that python3 is the one that has torch.
# --label starts each line with the number of its node in the job.
srun --label python3 preflight.pyz || exit

srun python3 train.py
