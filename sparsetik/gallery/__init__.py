"""Test problems with known solutions, written from their formulas.

Examples
--------
>>> from sparsetik import gallery, solve
>>> problem = gallery.phillips(200)
>>> problem.error(solve(problem.A, problem.data(noise=0.01)).x) < 0.05
True
"""

from .example import Example
from .imaging import blur, phantom, tomography, travel_times
from .integral import CLASSIC, baart, deriv2, foxgood, gravity, heat, hilbert, phillips, shaw, wing

__all__ = [
    "CLASSIC",
    "Example",
    "baart",
    "blur",
    "deriv2",
    "foxgood",
    "gravity",
    "heat",
    "hilbert",
    "phantom",
    "phillips",
    "shaw",
    "tomography",
    "travel_times",
    "wing",
]
