"""What the encoders share: learn a vocabulary from a sample, and return lazy codes."""

from typing import Any, ClassVar

from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import FloatArray
from skl2emg._encoding._pooling import Coder, Codes, CodesList
from skl2emg._engine import (
    DescriptorLearner,
    Item,
    Plan,
    as_items,
    draw_seed,
    plan_sample,
    single_threaded,
)


class Encoder(DescriptorLearner):
    """The base of the encoders."""

    random_state: Any
    _size_parameter: ClassVar[str]
    """The name of the parameter that counts the vocabulary's entries."""

    def _sample_size(self) -> int:
        """Return how many descriptors to learn from."""
        raise NotImplementedError

    def _learn(self, samples: list[FloatArray], seed: int) -> dict[str, Any]:
        """Return the fitted attributes, from one sample for each image."""
        raise NotImplementedError

    def _coder(self) -> Coder:
        """Return a snapshot of the fitted state."""
        raise NotImplementedError

    def _plan_fit(self, items: list[Item]) -> Plan:
        seed = draw_seed(self.random_state)

        def learn(samples: list[FloatArray]) -> dict[str, Any]:
            name = self._size_parameter
            n_found = sum(len(sample) for sample in samples)
            if n_found < getattr(self, name):
                raise ValueError(
                    f"{name}={getattr(self, name)} needs at least as many descriptors, but the "
                    f"sample has {n_found}. Lower {name} or step, or raise max_descriptors."
                )
            with single_threaded:
                return self._learn(samples, seed)

        plan = plan_sample(items, self._sample_size(), seed).then(learn)
        return self._executor().remembering(plan, items, self._fit_key(), seed)

    def transform(self, X: Any) -> CodesList:
        """Code the descriptors of each image with the learned vocabulary.

        The work is done later, by the step that follows. A `SpatialPyramidPooler` pools the codes
        over regions of the image. Any other step, or ``np.asarray``, pools them over the whole
        image, which gives one row for each image.

        Parameters
        ----------
        X : list of Descriptors, FeatureMap or arrays
            One entry for each image, usually the output of the step before. An array has the shape
            (n_descriptors, n_features) or (height, width, n_features).

        Returns
        -------
        list of Codes
            One for each image.
        """
        check_is_fitted(self)
        coder = self._coder()
        settings = self._run_settings()
        return CodesList(Codes(item, coder, settings) for item in as_items(X, self))
