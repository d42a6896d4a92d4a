"""The metrics of a comparison of observers."""

from probe.analyses import scoring
from probe.metrics import Metric

METRICS = {
    "accuracy": scoring.METRICS["accuracy"],
    "kappa": Metric("Kappa", "Cohen’s kappa on right and wrong: 0 is what two accuracies give by chance.", decimals=3),
    "kappa_min": Metric("Least kappa", "The lowest kappa that the two accuracies allow.", decimals=2),
    "kappa_max": Metric("Most kappa", "The highest kappa that the two accuracies allow.", decimals=2),
    "js_classwise": Metric(
        "Class-wise JS", "The Jensen-Shannon distance between two spreads of errors over the true classes.", decimals=3
    ),
    "js_interclass": Metric(
        "Inter-class JS",
        "The Jensen-Shannon distance between two spreads of errors over the pairs of truth and response.",
        decimals=3,
    ),
    "shape_bias": Metric(
        "Shape bias", "The share of shape answers among those that name the shape or the texture of a conflict.", "%"
    ),
    "class_shape_bias": Metric("Shape bias by class", "The shape bias on the images of one shape.", "%", tabled=False),
    "shape_or_texture": Metric(
        "Shape or texture", "The share of answers to a conflict that name its shape or its texture.", "%", tabled=False
    ),
}
