"""Mode search, sampling and evidence, for any `log_density(position, data)`."""

# ArviZ imports NumPyro lazily, and importing one of its submodules next would leave it half loaded.
import numpyro  # noqa: F401
