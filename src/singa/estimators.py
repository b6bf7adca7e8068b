"""`singa train` for tables, as scikit-learn estimators. They need the `sklearn` extra."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from singa._core.dtypes import Array
from singa._core.extras import install
from singa._job.api import options_from
from singa._job.job import prepare
from singa._job.run import answers
from singa._train.tasks import task_of
from singa.data import Rows, load_inputs

try:
    import pandas as pd
    from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
    from sklearn.utils import check_array, check_consistent_length, check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError(f"singa.estimators needs an extra. {install('sklearn')}") from error

__all__ = ["Classifier", "Regressor"]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        model: str | None = None,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        val: float | None = None,
        types: Mapping[str, str] | None = None,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self.model, self.epochs, self.batch_size, self.lr = model, epochs, batch_size, lr
        self.val, self.types, self.device, self.random_state = val, types, device, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _frame(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """A DataFrame may hold text and dates. Anything else is numbers."""
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            least = 2 if reset else 1
            options = {"ensure_all_finite": "allow-nan", "ensure_min_samples": least}
            X = pd.DataFrame(validate_data(self, X, reset=reset, dtype=np.float64, **options))
        unnamed = [f"x{place}" for place in range(self.n_features_in_)]
        names = list(getattr(self, "feature_names_in_", unnamed))
        return X.set_axis(names, axis=1).reset_index(drop=True)

    def _fit(self, frame: pd.DataFrame, labels: Array, task: str) -> Self:
        """`labels` is (samples, labels)."""
        check_consistent_length(frame, labels)
        options = self.get_params(deep=False)
        seed = options.pop("random_state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        stem = "y"
        while any(name.startswith(stem) for name in frame):
            stem += "_"
        columns = {f"{stem}{place}": column for place, column in enumerate(labels.T)}
        numbers = dict.fromkeys(frame.select_dtypes("number"), "number")
        options |= {"types": numbers | dict(self.types or {}), "seed": seed, "task": task}
        settled = options_from(options | {"label": list(columns)})
        job = prepare(
            settled, frames={"data": Rows(frame.assign(**columns), "X")}, reads_prose=False
        )
        for doubt in job.run().doubts:
            warnings.warn(doubt, stacklevel=3)
        self.model_, self.recipe_ = job.net, job.found.recipe
        self.history_ = job.trainer.position.history
        return self

    def _answers(self, X: Any) -> Array:
        check_is_fitted(self)
        inputs = load_inputs(Rows(self._frame(X, reset=False), "X"), self.recipe_)
        return np.array(list(answers(self.model_, task_of(self.recipe_), inputs)), np.float64)

    def _required(self, y: Any) -> Any:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        return y


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Predicts a class. The parameters are `singa.train`'s, with `random_state` for `seed`.

    After `fit` it has `classes_`, the `model_`, its `recipe_` and the `history_` of its epochs.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Train on an array or a DataFrame. No file is written."""
        frame = self._frame(X, reset=True)
        y = column_or_1d(check_array(self._required(y), ensure_2d=False, dtype=None), warn=True)
        check_classification_targets(y)
        self.classes_, places = np.unique(y, return_inverse=True)
        return self._fit(frame, places[:, None], "classify")

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`."""
        given = self._answers(X)
        chances = np.zeros((len(given), len(self.classes_)))
        chances[:, [int(name) for name in self.recipe_.classes]] = given
        whole: Array = chances / chances.sum(axis=1, keepdims=True)
        return whole

    def predict(self, X: Any) -> Array:
        """The likeliest class."""
        places = self.predict_proba(X).argmax(axis=1)
        found: Array = self.classes_[places]
        return found


class Regressor(MultiOutputMixin, RegressorMixin, _Estimator):  # type: ignore[misc]
    """Predicts a number, or several. Its parameters and attributes are like `Classifier`'s."""

    def fit(self, X: Any, y: Any) -> Self:
        """Train on an array or a DataFrame. No file is written."""
        frame = self._frame(X, reset=True)
        y = check_array(self._required(y), ensure_2d=False, dtype=np.float64, input_name="y")
        self._label_shape = y.shape[1:]
        return self._fit(frame, y.reshape(len(y), -1), "regress")

    def predict(self, X: Any) -> Array:
        """The values, shaped like the `y` of `fit`."""
        return self._answers(X).reshape(-1, *self._label_shape)
