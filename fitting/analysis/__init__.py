"""Questions of a stored fit: predictions, criticism, comparison, plots and the report."""
