"""Fine-tuning: one run, or a study of many. Importing this package alone does not import torch."""
