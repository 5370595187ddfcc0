"""X-ray projectors: parallel, fan and cone beam."""

from .beam import Beam, FanBeam, ParallelBeam
from .cone import ConeBeam

__all__ = ["Beam", "ConeBeam", "FanBeam", "ParallelBeam"]
