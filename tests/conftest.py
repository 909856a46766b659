import numpy as np
import pytest
from PIL import Image
from skimage import data

from skl2emg.datasets import load_textures


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def photograph():
    """A grey crop that is not square, with sky, edges and texture."""
    return data.camera()[110:170, 200:277]


@pytest.fixture(scope="session")
def colour():
    return data.astronaut()[90:150, 170:247]


@pytest.fixture(scope="session")
def textures():
    tiles, labels = load_textures(64)
    return tiles[::8], labels[::8]


@pytest.fixture
def texture_files(textures, tmp_path):
    paths = [str(tmp_path / f"{k}.png") for k in range(len(textures[0]))]
    for path, tile in zip(paths, textures[0]):
        Image.fromarray(tile).save(path)
    return paths, textures[1]
