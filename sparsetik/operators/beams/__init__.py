"""X-ray projectors: parallel, fan and cone beam."""

from .beam import Beam
from .cone import ConeBeam
from .fan import FanBeam
from .parallel import ParallelBeam

__all__ = ["Beam", "ConeBeam", "FanBeam", "ParallelBeam"]
