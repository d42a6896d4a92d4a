"""From which layer on does the class token know a mirror image from a copy?

python analyses/worked_example.py checkpoints/demo.pt
"""

import sys

import torch

import probe
from probe import analyses

model = probe.load(sys.argv[1])

# Matched images: the same unseen objects at the same places, beside a copy or beside a mirror image.
layouts = probe.stimuli.load("SQU").unseen_by(model.seen).sample(24)
copies, mirrored = layouts.with_copy(), layouts.with_copy("mirrored")
of_copies = model.margins(copies).mean()
print(f"Mean margin: {of_copies:+.2f} for copies, {model.margins(mirrored).mean():+.2f} for mirror images")

# Record the mirror images once. Then run the copies, with the class token of one layer taken from that recording.
sites = [site for site in model.sites if site.endswith("hook_resid_post")]
recorded = model.record(mirrored, sites)
for site in sites:

    def take_class_token(tokens, rows, source=recorded[site]):
        return torch.cat([torch.from_numpy(source[rows, :1]).to(tokens), tokens[:, 1:]], dim=1)

    shift = model.margins(copies, patch={site: take_class_token}).mean() - of_copies
    print(f"{site:<28}moves the margin by {shift:+.2f}")

# A built-in analysis adds the controls and the intervals, and makes a report.
result = analyses.reflection(model, "SQU", trials=64)
print(result.finding)
print(result.summary.query("metric == 'accuracy'")[["condition", "value", "low", "high"]].to_string(index=False))
print("Report:", probe.report([result], "reports/worked-example.html"))
