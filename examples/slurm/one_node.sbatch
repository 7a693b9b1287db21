#!/bin/bash
#SBATCH --requeue --open-mode=append
python produce.py logits.h5
