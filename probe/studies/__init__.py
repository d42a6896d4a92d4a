"""Studies: grids of runs from one file, on this machine or on Slurm."""
