"""The gradient and its adjoint, beside PyLops."""

import numpy as np
import pylops

import sparsetik as st

from .comparison import Comparison


class GradientProducts(Comparison):
    cases = {
        "2048², `G.H @ (G @ x)`": ((2048, 2048), False),
        "2048², `G.gram() @ x`": ((2048, 2048), True),
        "160³, `G.H @ (G @ x)`": ((160, 160, 160), False),
        "127 × 131, the same": ((127, 131), False),
        "500,009 × 3, the same": ((500_009, 3), False),
    }

    def prepare(self, shape, fused):
        self.G, self.theirs = st.Gradient(shape), pylops.Gradient(shape, kind="forward")
        self.gram = self.G.gram() if fused else None
        self.x = np.random.default_rng(0).standard_normal(self.G.shape[1])
        self.exact = self.G.gram_matrix() @ self.x

    def ours(self):
        return self.gram @ self.x if self.gram else self.G.H @ (self.G @ self.x)

    def peer(self):
        return self.theirs.H @ (self.theirs @ self.x)
