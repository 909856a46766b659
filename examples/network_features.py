"""Gaussian pooling of a pretrained network's feature maps, beside the usual average pooling.

Needs `pip install timm`, and downloads ResNet-18 from huggingface.co. Give it a folder with one
subfolder for each class, or nothing. `benchmarks/alternatives.py network` has the full comparison.
"""

import sys

import numpy as np
import timm
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import skl2emg as s

network = timm.create_model(
    "resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=[2]
).eval()


@torch.no_grad()
def second_stage(image):
    """Map a float image to 128 features for every 8x8 pixels."""
    image = (np.atleast_3d(image) - network.pretrained_cfg["mean"]) / network.pretrained_cfg["std"]
    return (
        network(torch.tensor(image).float().permute(2, 0, 1)[None])[0][0].permute(1, 2, 0).numpy()
    )


images, labels = (
    s.datasets.load_image_folder(sys.argv[1]) if sys.argv[1:] else s.datasets.load_textures()
)
gaussian = s.MixtureExtractor(1, pca_components=None, reg_covar=0.01)
mixtures = make_pipeline(s.RawFeatureBank(second_stage, max_side=256), gaussian).fit_transform(
    images
)

splits = s.PerClassSplit(n_train=2, n_splits=10)
probe = make_pipeline(StandardScaler(), LogisticRegression())
kernel = make_pipeline(s.SREMDKernel(1.0), SVC(C=100, kernel="precomputed"))
means = [mixture.means[0] for mixture in mixtures]
print(f"average pooling:  {cross_val_score(probe, means, labels, cv=splits).mean():.1%}")
print(f"Gaussian pooling: {cross_val_score(kernel, mixtures, labels, cv=splits).mean():.1%}")
