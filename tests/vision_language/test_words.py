"""Wordings, and the reading of replies and their log-probabilities."""

import math

import pytest

from probe.errors import ProbeError
from probe.observers.api.logprobs import chances
from probe.observers.api.reading import label_in
from probe.observers.api.replies import Token
from probe.observers.wordings import checked, ways_of_asking
from probe.tasks import ODD_ONE_OUT, SAME_DIFFERENT, Task, classify

ANIMALS = classify(["cat", "cat_toy", "dog"])
COUNT = Task("count", "How many dots?", ("3", "2", "12"))
LETTER = Task("letter", "Which is larger?", ("A", "B"))


@pytest.mark.parametrize("task", [SAME_DIFFERENT, ODD_ONE_OUT, ANIMALS, COUNT], ids=lambda task: task.name)
def test_each_default_comes_in_both_orders(task):
    ways = ways_of_asking(task)
    assert len({way.text for way in ways}) == 6
    for forward, back in zip(ways[::2], ways[1::2], strict=True):
        first, last = forward.words[0], forward.words[-1]
        assert forward.words == back.words
        assert {f"or {first}" in way.text for way in (forward, back)} == {True, False}
        assert {f"or {last}" in way.text for way in (forward, back)} == {True, False}


def test_own_wordings():
    ways = ways_of_asking(SAME_DIFFERENT, ["Alike? {yes=same, no=different}", "Same or different?"])
    assert [way.text for way in ways] == ["Alike? yes or no", "Alike? no or yes", "Same or different?"]
    assert ways[0].words == ("no", "yes")
    assert ways_of_asking(SAME_DIFFERENT, ['Alike? {“yes”=same, "no"="different"}']) == ways[:2]
    mirror = Task("same-different", "Are they alike, up to a mirror?", SAME_DIFFERENT.choices)
    assert all(mirror.question in way.text for way in ways_of_asking(mirror))


@pytest.mark.parametrize(
    "wording",
    [
        "",
        3,
        "{choice}?",
        "{yes=same}",
        "{a=same, a=different}",
        "{a=same, b=odd}",
        "Alike? Say yes or no.",
        "The same, and not different? Yes or no.",
        "{yes: same, no: different}",
        "{ choices }",
        "{{choices}}",
        "{choices",
    ],
)
def test_a_wording_that_cannot_be_scored_is_refused(wording):
    with pytest.raises(ProbeError):
        ways_of_asking(SAME_DIFFERENT, checked(wording))


REPLIES = {
    (SAME_DIFFERENT, 0): {
        "same": [
            " Same.",
            "**SAME**",
            "They are identical.",
            "Same. They are not different.",
            "Answer: the same",
            "They are the same, in different places.",
        ],
        "different": [
            "They are not the same.",
            "They aren’t identical",
            "Different - one is mirrored, not the same.",
            "<think>same? same.</think> different",
            "At first they look the same. But one is mirrored.\n\nDifferent",
            "Are they the same? Let me look. The answer is **different**.",
            r"They could be the same. \boxed{different}",
        ],
        None: [
            *["", "same or different", "Same, different", "same\ndifferent", "Yes", "True", "<think>same", "Same?"],
            "I cannot tell whether they are the same.",
            "I don't think they are the same.",
            "They have the same colour.",
            "The options are:\nsame\ndifferent",
            "The colour is the same, but one is mirrored.",
            "Same. Wait, they are different.",
            "The answer is same or different.",
            "I am not sure the answer is same.",
            "They are almost the same.",
            "The objects have different shapes. Their colour is the same.",
            "They differ in size, and the colour is the same.",
            "I doubt they are the same.",
            "They are far from identical.",
        ],
    },
    (SAME_DIFFERENT, 4): {  # do they differ?
        "different": ["Yes.", "Yes, there is no doubt"],
        "same": ["No, they do not.", "no they don't", "They are the same."],
        None: [
            "No idea.",
            "Yes and no.",
            "No objects are visible.",
            "Not sure",
            "No, I cannot see the picture.",
            "Yes, they are the same.",
            "No, they are different.",
        ],
    },
    (ODD_ONE_OUT, 0): {
        "top-left": ["Top left", "It is in the upper-left quarter."],
        None: ["top", "Not top-left.", "top-left and top-right"],
    },
    (ANIMALS, 0): {"cat_toy": ["A cat toy."], "cat": ["It is a cat, not a dog."], None: ["catalogue", "cat-like"]},
    (COUNT, 0): {"12": ["There are 12."], None: ["2.5", "21", "1 or 2"]},
    (LETTER, 0): {"B": ["(B)", "B is a bit larger. Answer: B"], None: ["A larger one is shown."]},
}


def test_replies_are_read_with_care():
    wrong = []
    for (task, way), by_choice in REPLIES.items():
        for choice, replies in by_choice.items():
            read = {each: task.words.get(label_in(each, ways_of_asking(task)[way], task)) for each in replies}
            wrong += [(reply, got) for reply, got in read.items() if got != choice]
    assert not wrong


def test_a_reply_that_is_cut_off_counts_only_if_it_led_with_its_answer():
    replies = ["Same. Both objects have", "They seem to be the same", "same", "Let me see. Same"]
    way = ways_of_asking(SAME_DIFFERENT)[0]
    assert [label_in(each, way, SAME_DIFFERENT, is_cut_off=True) for each in replies] == [1, -1, -1, -1]


def token(text, **listed):
    return Token(text, [(each, math.log(chance)) for each, chance in listed.items()])


def test_probabilities_come_from_where_the_answers_part():
    words = SAME_DIFFERENT.choices
    found = chances([token("Same", Same=0.5, same=0.1, Diff=0.2, S=0.1, They=0.1)], words, 1)
    assert [*map(math.exp, found.logs), found.neither, found.is_bound] == pytest.approx([0.2, 0.6, 0.2, False])

    unlisted = chances([token("same", same=0.9, They=0.01)], words, 1)
    assert [math.exp(unlisted.logs[0]), unlisted.is_bound] == pytest.approx([0.01, True])

    shared = [token("top", top=0.8, The=0.2), token("-left", **{"-left": 0.75, " right": 0.25})]
    assert list(map(math.exp, chances(shared, ["top-left", "top-right"], 0).logs)) == pytest.approx([0.6, 0.2])

    assert chances([token("They", They=0.6, same=0.4)], words, 0).logs is None
    assert chances([token("same", same=0.9)], words, 1) is None  # a list of one says nothing of the other
