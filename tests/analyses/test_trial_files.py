"""Files of trials as people really save them, and the mistakes in them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

import probe
from probe import ProbeError, analyses
from tests.observers import figure, right_or_wrong, saved, trials
from tests.support import observer, small_set

MODEL = right_or_wrong("m", "11010010", condition="NaN")
PEOPLE = [right_or_wrong("subject-01", "11000110"), right_or_wrong("subject-02", "10010011")]


@pytest.fixture(autouse=True)
def _people(_own_folder):
    for number, table in enumerate(PEOPLE):
        saved(f"people/{number}.csv", table)


def compared(*tables, **options):
    return analyses.consistency(saved("m.csv", *tables, **options), humans="people")


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", " , "),
        lambda text: text.upper().replace("\nM,", "\nm,", 1),
        lambda text: "My experiment,,,,\n\n" + text.replace("\n", "\n,,,,\n\n"),
        lambda text: "\n".join(text.splitlines()[:1] + text.splitlines()[:0:-1]),
        lambda text: text.replace("NaN,", ",C:\\my_images\\0001_s5n_dnn_0_cat_00_"),
        lambda text: text.replace("\nm,dog,cat,NaN,4", "\n" + text.splitlines()[0] + "\nm,dog,cat,NaN,4"),
    ],
)
def test_a_file_saved_another_way_gives_the_same_result(resave):
    clean = compared(MODEL)
    Path("m.csv").write_bytes(resave(Path("m.csv").read_text()).encode())
    pd.testing.assert_frame_equal(analyses.consistency("m.csv", humans="people").summary, clean.summary)


def test_missing_trials_are_named_and_people_are_compared_on_the_rest():
    result = compared(MODEL[:6])
    assert "6 of the 8 trials" in result.finding
    assert "Missing: 6.png and 7.png" in result.skipped[0]
    assert figure(result, "humans", "kappa") == pytest.approx(cohen_kappa_score(list("110001"), list("100100")))
    assert figure(result, "m", "kappa", column="n") == 6


@pytest.mark.parametrize("pattern", ["cat_{}_{}.png", "{}_n02123045_{}.png", "0001_cat_{}_{}.png", "images/{}/{}.png"])
def test_names_that_end_alike_are_different_trials(pattern):
    names = [pattern.format(view, number) for view in ("front", "side") for number in range(4)]
    elsewhere = [f"/home/me/{name}" for name in names]
    result = analyses.consistency(
        saved("m.csv", MODEL.assign(imagename=names)), saved("p.csv", PEOPLE[0].assign(imagename=elsewhere))
    )
    assert figure(result, "m", "kappa", column="n") == 8
    assert figure(result, "m", "kappa") == pytest.approx(cohen_kappa_score(list("11010010"), list("11000110")))


@pytest.mark.parametrize(
    ("persons", "models"),
    [
        ("0012_cop_s01_c05_cat_10_n02123045_{}.png", "0340_cop_dnn_c05_cat_10_n02123045_{}.png"),
        ("0012_eid_s02_8-10-10_cat_10_n02123045_{}.png", "0340_eid_dnn_8-10-10_cat_10_n02123045_{}.png"),
        ("0012_hp_s03_0.55_cat_10_n02123045_{}.png", "n02123045_{}.png"),
        ("0012_ske_s04_0_cat_00_cat-0001-sketch-{}.png", "0340_ske_dnn_0_cat_00_cat-0001-sketch-{}.png"),
        ("0012_s5n_s10_0_cat_00_cat{}-oven1.png", "cat/cat{}-oven1.png"),
    ],
)
def test_model_vs_humans_names_join(persons, models):
    files = [
        saved(f"{number}.csv", table.assign(imagename=list(map(pattern.format, range(8)))))
        for number, (table, pattern) in enumerate([(MODEL, models), (PEOPLE[0], persons)])
    ]
    assert figure(analyses.consistency(*files), "m", "kappa", column="n") == 8


def test_a_repeated_row_is_named_and_counted_once():
    result = compared(MODEL, MODEL[2:3])
    assert ["2.png (m)" in line for line in result.skipped] == [True]
    assert result.summary.equals(compared(MODEL).summary)


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ([MODEL, MODEL[:1].assign(object_response="dog")], "line 10: m repeats the trial '0.png', with 'dog' after"),
        ([MODEL.replace("dog", "dgo")], "m.csv, line 4: the response 'dgo' is unknown.* 3 more"),
        ([MODEL.assign(category="dog")], "m.csv, line 2: the stimulus '0.png' is 'dog' here and 'cat' in people"),
        ([MODEL.assign(object_response="")], "m answers no trial"),
        ([MODEL.assign(imagename="x" + MODEL["imagename"])], "m shares no trial"),
        ([MODEL.drop(columns="category")], "line 2: it has no category"),
        ([MODEL.drop(columns="imagename")], "m.csv holds no trials"),
        ([MODEL[:0]], "m.csv holds no trials"),
        ([MODEL.assign(subj=["m"] * 7 + [""])], "line 9: it does not name its observer"),
        ([MODEL.assign(subj=["m"] * 7 + ["n"])], "line 9: 'n' has only this trial"),
        ([MODEL.assign(subj="humans")], "the people as a group"),
        ([MODEL.assign(condition=["all", "b"] * 4)], "mean over conditions"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(tables, cause):
    with pytest.raises(ProbeError, match=cause):
        compared(*tables)


def test_a_blank_or_na_response_is_wrong_and_no_confusion():
    result = compared(trials("m", ["NA", "", "N/A", "cat"] * 2, "cat"))
    assert figure(result, "m", "accuracy") == 0.25
    assert np.isnan(figure(result, "m", "js_interclass"))
    assert result.tables["observers"]["unanswered"].tolist() == [6, 0, 0]


def test_models_in_the_peoples_folder_are_not_people():
    clean = compared(MODEL)
    saved("people/other.csv", right_or_wrong("other", "00000001"))
    result = analyses.consistency(shutil.copy("m.csv", "people"), humans="people")
    assert result.summary.equals(clean.summary)
    assert result.skipped[0].endswith("“subject”: other.")


def test_people_with_other_names_are_known_by_their_response_times_or_by_not_being_tested():
    for times in ({"rt": 0.8}, {}):
        saved("lab/people.csv", *(table.assign(subj=f"p{n}", **times) for n, table in enumerate(PEOPLE)))
        tested = saved("lab/m.csv", MODEL)
        result = analyses.consistency(saved("m.csv", MODEL) if times else tested, humans="lab")
        assert figure(result, "m", "kappa") == figure(compared(MODEL), "m", "kappa")


def test_a_person_is_not_compared_with_themselves_but_a_namesake_is_someone_else():
    result = compared(PEOPLE[0])
    assert figure(result, "subject-01", "kappa") == figure(result, "humans", "kappa")
    assert figure(compared(MODEL.assign(subj="subject-01")), "subject-01", "kappa") == figure(
        compared(MODEL), "m", "kappa"
    )


def test_a_file_without_conditions_gets_those_of_its_stimuli():
    saved("people/0.csv", PEOPLE[0].assign(condition=["a", "b"] * 4))
    saved("people/1.csv", PEOPLE[1].assign(condition=["A", "B"] * 4))
    assert compared(MODEL).summary.equals(compared(MODEL.assign(condition=["a", "b"] * 4)).summary)
    saved("people/1.csv", PEOPLE[1].assign(condition=["b", "a"] * 4))
    with pytest.raises(ProbeError, match="Fill in the column 'condition'"):
        compared(MODEL)


def test_without_people_the_files_are_compared_with_each_other():
    result = analyses.consistency(
        saved("a/m.csv", MODEL.drop(columns="subj")), saved("b/m.csv", PEOPLE[0].drop(columns="subj"))
    )
    assert figure(result, "a/m", "kappa") == figure(result, "b/m", "kappa") == 0.5
    with pytest.raises(ProbeError, match="nobody to be compared with"):
        analyses.consistency("a/m.csv")


@pytest.fixture
def answered(objects_folder):
    """An export in which mirror images are "different", and two people who often take them for the same."""
    probe.stimuli.export(probe.stimuli.load(f"{objects_folder}-flipped", trials=24), "shown")
    shown, rng = pd.read_csv("shown/trials.csv").query("split == 'test'"), np.random.default_rng(0)
    says_same = {name: (rng.random(24) < 0.5) | shown["label"] for name in ("ann", "bo")}
    tables = (
        pd.DataFrame({"Participant": name, "File": shown["file"], "Response": said * 1})
        for name, said in says_same.items()
    )
    saved("shown/answers.csv", *tables, sep=";")
    return shown, [said == shown["label"] for said in says_same.values()]


def test_same_different_answers_by_either_route(answered, checkpoint, run):
    shown, people = answered
    model = observer(np.fliplr)
    result = analyses.human(model, "shown")
    expected = np.mean([cohen_kappa_score(shown["label"] == 1, right) for right in people])
    assert figure(result, "planted", "kappa") == pytest.approx(expected)
    assert expected > 0.2
    assert "object_a" in result.trials

    sheet = pd.DataFrame({"file": ["shown/contact_sheet.png"], "decision": "same"})
    saved("planted.csv", sheet, probe.predict(model, "shown/val", "shown/test"))
    from_files = analyses.consistency("planted.csv", humans="shown")
    pd.testing.assert_frame_equal(from_files.summary.assign(analysis="human"), result.summary)
    status, output, _ = run("analyze", checkpoint, "--suite", "human", "--stimuli", "shown")
    assert (status, "On 24 trials of shown" in output) == (0, True)


def test_answers_away_from_their_export(answered):
    probe.predict(observer(np.fliplr), "shown/test").to_csv("planted.csv", index=False)
    whole = analyses.consistency("planted.csv", humans="shown/answers.csv")
    Path("shown").rename("moved")
    Path("moved/answers.csv").rename("answers.csv")
    assert (
        analyses.consistency("planted.csv", humans="answers.csv", stimuli="moved")
        .summary["low"]
        .equals(whole.summary["low"])
    )
    alone = analyses.consistency("planted.csv", humans="answers.csv")
    assert figure(alone, "planted", "kappa") == figure(whole, "planted", "kappa")
    assert "Intervals resample images" in alone.skipped[-1]
    saved("answers.csv", pd.DataFrame({"file": ["00000.png"], "response": "same"}))
    with pytest.raises(ProbeError, match=r"'00000\.png' is not one image"):
        analyses.consistency("planted.csv", humans="answers.csv", stimuli="moved")


def test_answers_to_two_exports_are_not_mistaken_for_one(answered):
    probe.stimuli.export(small_set(trials=4), "other")
    saved("m.csv", pd.DataFrame({"file": map(str, Path("other/test").rglob("*.png")), "decision": "same"}))
    with pytest.raises(ProbeError, match="one set at a time"):
        analyses.consistency("m.csv", humans="shown")
