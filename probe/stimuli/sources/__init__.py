"""The built-in sources of objects: a file for each, and `built_in`, which lists them."""
