"""The gradient and its adjoint, beside PyLops."""

import numpy as np
import pylops

import sparsetik as st


class GradientProducts:
    params = (((2048, 2048), (160, 160, 160), (127, 131), (500_009, 3)), ("sparsetik", "peer"))
    param_names = ("shape", "who")

    def setup(self, shape, who):
        self.G = pylops.Gradient(shape, kind="forward") if who == "peer" else st.Gradient(shape)
        self.gram = self.G.H @ self.G if who == "peer" else self.G.gram()
        self.x = np.random.default_rng(0).standard_normal(self.G.shape[1])

    def time_pair(self, shape, who):
        self.G.H @ (self.G @ self.x)

    def time_fused(self, shape, who):
        self.gram @ self.x
