import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg
from sklearn.decomposition import PCA

import skl2emg as s
from skl2emg._engine import Root, as_items


@pytest.fixture
def maps(rng):
    """Maps of unequal sizes, whose features have unequal variances and means."""
    return [rng.normal(k, np.arange(1, 10), (12 + k, 17, 9)) for k in range(3)]


def test_against_the_definition(maps):
    pooler = s.GaussianPooler((3, 0, 5), groups=(5, 2, 2)).fit(maps)
    assert pooler.lengths_ == (10, 2, 6)
    assert len(pooler.get_feature_names_out()) == 18
    cells = [one.reshape(-1, 9) for one in maps]
    pca = PCA(3).fit(np.concatenate(cells)[:, :5])
    roots = []
    for some in cells:
        points = pca.transform(some[:, :5])
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        mean = points.mean(axis=0)
        bordered = np.append(mean, 0.25)
        matrix = linalg.block_diag(np.cov(points.T, bias=True), 0) + np.outer(bordered, bordered)
        roots.append(linalg.sqrtm(matrix).ravel())
    found = pooler.transform(maps)
    # Inner products do not depend on the signs of the axes.
    assert_allclose(found[:, :10] @ found[:, :10].T, np.inner(roots, roots), atol=1e-5)
    means = [some[:, 5:7].mean(axis=0) for some in cells]
    assert_allclose(found[:, 10:12] + pooler.means_[1], means, atol=1e-5)


def test_cells_without_data_do_not_count(maps):
    pooler = s.GaussianPooler(4).fit(maps)
    holed = maps[0].copy()
    holed[7:] = np.nan
    assert_allclose(pooler.transform([holed]), pooler.transform([maps[0][:7]]), atol=1e-6)


def test_one_cell_or_a_flat_map_gives_finite_numbers(maps):
    assert_allclose(
        np.linalg.norm(s.GaussianPooler().fit(maps).transform([maps[0][:1, :1]])),
        np.hypot(1, 0.25),
        1e-5,
    )
    [flat] = s.GaussianPooler().fit_transform([np.ones((4, 5, 6))])
    assert_allclose(flat, np.eye(28)[-1] / 4)


def test_cached_cells_serve_another_fit(maps, tmp_path, monkeypatch):
    s.GaussianPooler(4, memory=tmp_path).fit_transform(maps)
    other = s.GaussianPooler(3).fit(maps[:2])
    expected = other.transform(maps)
    monkeypatch.delattr(Root, "values")
    assert_allclose(other.set_params(memory=tmp_path).transform(maps), expected, atol=1e-6)


def test_evidence_sums_to_the_score_and_lies_where_it_comes_from(maps, rng):
    pooler = s.GaussianPooler((3, 0), groups=(6, 3)).fit(maps)
    [item] = as_items(maps[:1], pooler)
    weights = rng.normal(size=13)
    assert_allclose(
        pooler._evidence(item, weights).sum(), pooler.transform([item])[0] @ weights, 1e-4
    )
    maps[0][4, 9, 8] = 1000
    [item] = as_items(maps[:1], pooler)
    evidence = pooler._evidence(item, np.eye(13)[12])
    assert np.unravel_index(evidence.argmax(), evidence.shape) == (4, 9)


def test_groups_must_match(maps):
    with pytest.raises(ValueError, match="add up to the 9 features"):
        s.GaussianPooler(groups=(4, 4)).fit(maps)
    with pytest.raises(ValueError, match="n_components must be one number, or 2"):
        s.GaussianPooler((1, 2, 3), groups=(4, 5)).fit(maps)
    with pytest.raises(ValueError, match="has 8 features"):
        s.GaussianPooler().fit(maps).transform([maps[0][..., :8]])
