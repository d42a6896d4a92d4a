"""`api:NAME`: a vision-language model behind an OpenAI-compatible server."""
