"""Do two observers make the same mistakes? An observer is a person or a model. See docs/people.md.

Everything here meets in one table of answers, with a row for each observer and trial:

    observer, tested, person    its name; whether it is reported on; whether the others are compared with it
    stimuli, condition, trial   which trial it is
    truth, response             categories; the response may also be NO_ANSWER
    texture                     of a cue-conflict image
    object_a, object_b, ...     of a same-different image, if they are known
    tuned_from                  the observer that a model was before fine-tuning
"""

HUMANS = "humans"  # the people as a group
NO_ANSWER = "na"
WHOLE = "all"
TRIAL = ["condition", "trial"]
