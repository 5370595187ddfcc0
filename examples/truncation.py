"""Tikhonov's smooth filter beside a sharp cut, on a gravity survey."""

import sparsetik as st

problem = st.gallery.gravity(200)
b = problem.data(noise=0.01)

smooth = st.solve(problem.A, b)
print("filter factors", st.filter_factors(problem.A, smooth.lam).factors[:12].round(2))
print(f"Tikhonov: error {problem.error(smooth.x):.1%}")
for name, options in {
    "truncated SVD": {},
    "from a randomized SVD": {"method": "randomized"},
    "truncated GSVD": {"gamma": st.Difference(200, order=2)},
}.items():
    result = st.truncated_svd(problem.A, b, **options)
    print(f"{name}: rank {result.rank}, error {problem.error(result.x):.1%}")
