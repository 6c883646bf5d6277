"""Mode search, sampling and evidence, for any `log_density(position, data)`."""
