"""Time and memory at the usual 6,400 trials and at ten times as many, with a model so small that the rest shows.

python -m benchmarks.scale [--trials 6400 64000] [--cases generalization predict ...]
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

SUITES = ("generalization", "reflection", "alignment", "bias", "probes", "similarity")
CASES = (*SUITES, "finished", "predict")
HINTS = ("--heads", "1", "--normalization", "half")


def prepare(folder: Path, counts: list[int], pictures: bool) -> None:
    import timm
    import torch
    from PIL import Image

    import probe

    torch.manual_seed(0)
    network = timm.models.VisionTransformer(patch_size=32, embed_dim=16, depth=1, num_heads=1, num_classes=2)
    torch.save(network.state_dict(), folder / "tiny.pt")
    for count in counts if pictures else ():
        stimuli = probe.stimuli.load("SQU", trials=count).split("test")
        table = stimuli.trials.assign(file=[f"{row}.png" for row in range(count)])
        (folder / str(count)).mkdir()
        table.to_csv(folder / str(count) / "trials.csv", index=False)
        for row, file in enumerate(table["file"]):
            Image.fromarray(stimuli.images([row])[0]).save(folder / str(count) / file, compress_level=1)


def measure(case: str, trials: int, folder: Path) -> resource.struct_rusage:
    """One whole command, report included, in a process of its own and with an empty cache."""
    suite, stimuli = ("generalization", str(trials)) if case == "finished" else (case, "SQU")
    analyze = ["analyze", "tiny.pt", "--suite", suite, "--stimuli", stimuli, "--trials", str(trials)]
    command = ["predict", "tiny.pt", str(trials)] if case == "predict" else analyze
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "probe", *command, *HINTS, "--device", "cpu"],
            cwd=folder,
            env=os.environ | {"PROBE_CACHE": cache},
            stdout=subprocess.DEVNULL,
            stderr=log,
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read())
    return usage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs="+", default=[6400, 64000])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    arguments = parser.parse_args()
    print("| Case | Trials | CPU seconds | Peak MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        # In a process of its own too, since a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(prepare, Path(name), arguments.trials, not set(arguments.cases) <= set(SUITES)).result()
        for case in arguments.cases:
            for trials in arguments.trials:
                usage = measure(case, trials, Path(name))
                seconds = usage.ru_utime + usage.ru_stime
                print(f"| {case} | {trials:,} | {seconds:.0f} | {usage.ru_maxrss / 1e3:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
