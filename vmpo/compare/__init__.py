"""Jobs made of several runs: comparisons, plots and reports."""
