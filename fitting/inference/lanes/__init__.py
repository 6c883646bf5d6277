"""An accelerator's lanes: the fits of a wave share each launch, as an axis of its arrays.

Launches have a fixed width, so that each compiles once, and no result depends on its company.
"""

from fitting.inference.lanes.dispatch import Lanes

__all__ = ["Lanes"]
