"""Why a model gave its answer to one picture: `measuring` runs it, and `presenting` makes the result."""
