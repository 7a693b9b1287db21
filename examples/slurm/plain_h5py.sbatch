#!/bin/bash
#SBATCH --requeue --open-mode=append
python -m h5writerd plain_h5py.py logits.h5
