"""python -m benchmarks.gpu: every test that runs a model, on this machine's GPU, and then the benchmarks."""

import subprocess
import sys

import torch

TESTS = ["-q", "-n", "8", "-m", "gpu or not (weights or slow or slurm or browser)", "--ignore", "tests/stimuli"]
OFFLINE = ["training", "forward", "recording"]  # the groups that download nothing

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("This machine has no CUDA device that torch can use.")
    failed = subprocess.call([sys.executable, "-m", "pytest", *TESTS])
    sys.exit(failed or subprocess.call([sys.executable, "-m", "benchmarks", "--device", "cuda", *OFFLINE]))
