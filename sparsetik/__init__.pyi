from .applications.deblurring import deblur as deblur
from .backend.threads import set_threads as set_threads
from .operators.blur import Blur as Blur
from .operators.differences import Difference as Difference
from .operators.differences import Gradient as Gradient
from .operators.differences import Laplacian as Laplacian
from .operators.foreign import AdjointWarning as AdjointWarning
from .operators.psf import disk_psf as disk_psf
from .operators.psf import gaussian_psf as gaussian_psf
from .operators.psf import motion_psf as motion_psf
from .problem.freedom import degrees_of_freedom as degrees_of_freedom
from .problem.monitor import Iterate as Iterate
from .problem.problem import Problem as Problem
from .problem.result import ConvergenceWarning as ConvergenceWarning
from .problem.result import LambdaWarning as LambdaWarning
from .problem.result import Result as Result
from .problem.result import Status as Status
from .problem.solvers import cgls as cgls
from .problem.solvers import hybrid as hybrid
from .problem.solvers import lsmr as lsmr
from .problem.solvers import lsqr as lsqr
from .problem.solvers import solve as solve
from .spectral.randomized import randomized_svd as randomized_svd

__version__: str
