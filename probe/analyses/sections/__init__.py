"""Parts of a suite's result that have a measurement, a summary and words of their own."""
