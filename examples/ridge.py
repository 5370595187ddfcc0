"""Ridge regression on sparse features, with alpha chosen by each rule."""

import numpy as np
import scipy.sparse

from sparsetik.estimators import Ridge

rng = np.random.default_rng(0)
X = scipy.sparse.random_array((3000, 600), density=0.02, format="csr", rng=rng)
y = 4 + X @ rng.standard_normal(600) + rng.standard_normal(3000)

for alpha in (0.0, "loo", "gcv", "reml", "plugin"):
    model = Ridge(alpha).fit(X[:800], y[:800])
    print(f"{alpha!s:7} alpha = {model.alpha_:.3f}, R² on fresh rows = {model.score(X[800:], y[800:]):.3f}")
