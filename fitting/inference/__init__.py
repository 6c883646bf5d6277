"""Search, sampling and evidence, for any `log_density(position, data)`. docs/engine.md walks through a fit.

A *peak* is a local maximum. A *region* is a part of the space with a metric and chains of its own.
A *mode*, which is what users see, is a set of regions with no valley between them.
"""

# ArviZ imports NumPyro lazily, and importing one of its submodules next would leave it half loaded.
import numpyro  # noqa: F401
