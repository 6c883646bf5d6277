"""Many fits: across devices, resumed, on Slurm."""
