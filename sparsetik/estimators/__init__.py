"""Ridge and kernel ridge regression as scikit-learn estimators. Their `alpha` is λ², by that library's convention."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ModuleNotFoundError("sparsetik.estimators needs scikit-learn: pip install scikit-learn", name="sklearn")

from .kernel_ridge import KernelRidge
from .ridge import Ridge

__all__ = ["KernelRidge", "Ridge"]
