from pathlib import Path

import pandas as pd
import pytest

from probe.analyses.registry import ANALYSES

EXAMPLE = Path(__file__).parents[2] / "analyses" / "object_distance.py"
REGISTER = "import probe\n@probe.analyses.analysis()\n"


@pytest.fixture(autouse=True)
def _forget_it():
    builtin = set(ANALYSES)
    yield
    for name in set(ANALYSES) - builtin:
        del ANALYSES[name]


def test_the_cli_and_the_report_use_a_scripts_analysis(run, checkpoint):
    status, output, _ = run(
        "analyze",
        checkpoint,
        "--suite",
        f"{EXAMPLE},generalization",
        "--stimuli",
        "SHA",
        "--trials",
        16,
        "--out",
        "r.html",
    )
    assert (status, "of near pairs" in output) == (0, True)
    accuracy = pd.read_csv("r/summary.csv").query("metric == 'accuracy'").set_index(["analysis", "condition"])
    own = accuracy.loc["object_distance"]
    assert own["value"] @ own["n"] / 16 == pytest.approx(accuracy.loc[("generalization", "all"), "value"])
    assert "<h2>Object distance</h2>" in Path("r.html").read_text()


def test_a_suite_may_name_types_that_only_a_type_checker_imports(run, checkpoint):
    Path("typed.py").write_text(
        f"{REGISTER}def typed(model: Checked, stimuli=None, **options) -> Checked:\n"
        "    return probe.analyses.generalization(model, 'SHA', trials=4, objects=40)\n"
    )
    assert run("analyze", checkpoint, "--suite", "typed.py", "--out", "r.html")[0] == 0


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        (None, "There is no file"),
        ("x = 1", "registers no analysis"),
        (REGISTER + "def reflection(model): ...", "called reflection already"),
        (REGISTER + "def mine(model, stimuli, **options): return 3", "must return a probe.Result"),
        (REGISTER + "def mine(model): ...", "must take"),
    ],
)
def test_a_script_that_will_not_do_gets_one_line(run, checkpoint, script, complaint):
    if script:
        Path("mine.py").write_text(script)
    status, _, messages = run("analyze", checkpoint, "--suite", "mine.py")
    assert (status, messages.count("\n"), complaint in messages) == (1, 1, True)
