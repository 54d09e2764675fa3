"""Several runs together: comparisons, with their statistics, plots and reports."""
