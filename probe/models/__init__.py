"""Loading models and running them fast. Importing this package alone does not import torch."""
