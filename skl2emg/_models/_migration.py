"""Presets that releases 0.1.0 and 0.2.0 saved, in today's form.

Both were linear in the outputs of their pipelines: Fisher vectors, or rows of `SREMDKernel`. So
each pipeline becomes a feature set without landmarks, and the usual prediction gives the old one.
"""

from typing import Any

import numpy as np

from skl2emg._models._feature_sets import OWN_SCALE
from skl2emg._models._fitted import FittedSet, Head

# This kernel saw an image once, at scales of its own.
_REGIONS = "regions"


def _scales(name: str, views: tuple[float, ...]) -> tuple[float | None, ...]:
    if not views or name == _REGIONS:
        return (None,)
    return (1.0,) if name.endswith(OWN_SCALE) else views


def migrated(old: dict[str, Any]) -> dict[str, Any]:
    """Return the state that today's `Preset` would have saved for an old one."""
    state = dict(old)
    pipelines = state.pop("pipelines_")
    weights = state.pop("weights_")
    views = state.get("scales_", ())
    coefs = dict(state.pop("coefs_", {}))
    n_classes = len(state["classes_"])
    dual = state.pop("dual_coef_", np.empty((0, n_classes)))
    n_views = max(len(views), 1)
    sets = {name: FittedSet(one, _scales(name, views)) for name, one in pipelines.items()}
    if views:
        for name, pipeline in pipelines.items():
            # A kernel of one view was repeated for each view of the others.
            repeats = dual.reshape(-1, len(pipeline[-1].mixtures_), n_classes)
            coefs[name] = weights[name] * repeats.sum(axis=0).T
    for name, one in sets.items():
        # Every view of an image counted the same.
        n_scored_views = len(one.scales)
        coefs[name] = np.stack([coefs[name] / n_scored_views] * n_scored_views)

    head = Head(
        blend=state.pop("blend_"),
        weights=weights,
        n_views=n_views,
        coefs=coefs,
        intercept=np.zeros(n_classes),
        dual=dual.reshape(n_views, len(dual) // n_views, n_classes),
    )
    state["_sets"] = {name: vars(one) for name, one in sets.items()}
    state["_heads"] = [vars(head)]
    state["_framing"] = None
    state["n_bands_"] = next(iter(pipelines.values()))[0].n_bands_
    return state
