"""probe, installed outside the checkout. Its dependencies are those of the running environment."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def call(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_probe_trains_and_analyses(tmp_path, source):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs a git checkout")
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", ROOT)
        package = next(Path("dist").glob("probe_vision-*.whl"))
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", package)
    assert {path.name for path in Path("site").glob("[!p]*")} == {"bin"}

    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert str(tmp_path) in call(sys.executable, "-c", "import probe; print(probe.__file__)", env=env)
    call("site/bin/probe", "train", "--model", "random-test_vit", "--out", "m.pt", "--steps", 2, "--trials", 8, env=env)
    call("site/bin/probe", "analyze", "m.pt", "--suite", "reflection", "--trials", 4, "--out", "r.html", env=env)
    assert "Left-right mirror" in Path("r.html").read_text()
