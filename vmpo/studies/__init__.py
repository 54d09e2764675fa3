"""Jobs of several runs: the self-test and comparisons, with their statistics, plots and reports."""
