"""Large-scale Tikhonov regularisation, with λ chosen for you."""

__version__ = "0.1.0"
