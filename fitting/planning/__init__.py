"""Jobs that refit a study many times: simulation, recovery, power and cross-validation."""
