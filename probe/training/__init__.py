"""Fine-tuning one model. Importing this package alone does not import torch."""
