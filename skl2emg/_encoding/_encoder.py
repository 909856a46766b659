"""What the encoders share: learn a vocabulary from a sample, and return lazy codes."""

from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import Array
from skl2emg._encoding._coders import Coder
from skl2emg._encoding._codes import Codes
from skl2emg._engine import (
    Executor,
    ItemList,
    ListStep,
    as_items,
    draw_sample,
    draw_seed,
    single_threaded,
)


class Encoder(ListStep):
    """The base of the encoders."""

    random_state: Any

    def _sizes(self) -> tuple[str, int]:
        """Return the parameter that counts the vocabulary's entries, and the sample's size."""
        raise NotImplementedError

    def _learn(self, samples: list[Array], seed: int, executor: Executor) -> dict[str, Any]:
        """Return the fitted attributes, from one sample for each image."""
        raise NotImplementedError

    def _coder(self) -> Coder:
        """Return a snapshot of the fitted state."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the vocabulary from a sample of the descriptors.

        Parameters
        ----------
        X : list
            For each image, `Descriptors`, a `FeatureMap`, or an (N, D) or (height, width, D) array.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted encoder.
        """
        self._validate()
        executor, seed = self._executor(), draw_seed(self.random_state)
        items = as_items(X, self, executor, descriptors=True)
        name, sample_size = self._sizes()

        def learn() -> dict[str, Any]:
            samples = draw_sample(items, sample_size, seed, executor)
            if (found := sum(map(len, samples))) < getattr(self, name):
                raise ValueError(
                    f"{name}={getattr(self, name)} needs at least as many descriptors, but the "
                    f"sample has {found}. Lower {name} or step, or raise max_descriptors."
                )
            with single_threaded:
                return self._learn(samples, seed, executor)

        self.__dict__.update(executor.cached(learn, items, self._fit_key(), seed))
        return self

    def transform(self, X: Any) -> ItemList:
        """Return lazy `Codes`. Without a pooler after it, they are pooled over the whole image.

        Parameters
        ----------
        X : list
            As in `fit`.

        Returns
        -------
        list of Codes
            One for each image.
        """
        check_is_fitted(self)
        coder, executor = self._coder(), self._executor()
        items = as_items(X, self, executor, descriptors=True)
        return ItemList(Codes(item, coder, executor) for item in items)
