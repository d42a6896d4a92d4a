"""`vlm:REPOSITORY`: an image-text model from transformers, which is asked the task's question."""
