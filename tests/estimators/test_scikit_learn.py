import subprocess
import sys

import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from sparsetik.estimators import KernelRidge, Ridge
from tests.estimators.models import regression


@pytest.mark.parametrize(
    "estimator", [Ridge(), Ridge("gcv"), Ridge(1.0), KernelRidge(), KernelRidge(0.1, kernel="matern")], ids=repr
)
def test_scikit_learns_checks_pass(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert not {item["check_name"]: item["exception"] for item in results if item["status"] == "failed"}
    assert len(results) > 50


@pytest.mark.parametrize("estimator", [Ridge(), KernelRidge()], ids=repr)
def test_estimators_work_in_a_pipeline_and_a_grid_search(estimator, rng):
    X, y = regression(rng, (150, 5), noise=0.1)
    pipeline = make_pipeline(StandardScaler(), estimator)
    name = f"{pipeline.steps[1][0]}__alpha"
    assert GridSearchCV(pipeline, {name: [1e4, "auto"]}).fit(X, y).best_params_ == {name: "auto"}


def test_scikit_learn_is_imported_only_on_use_and_asked_for_if_missing():
    script = (
        "import sys; from sparsetik import *; assert 'sklearn' not in sys.modules; "
        "sys.modules['sklearn'] = None; import sparsetik.estimators"
    )
    failure = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "pip install scikit-learn" in failure.splitlines()[-1]
