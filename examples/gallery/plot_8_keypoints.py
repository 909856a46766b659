"""
Matching keypoints
==================

`~skl2emg.KeypointDescriptorExtractor` has the same ``compute`` method as OpenCV's descriptors. Here
OpenCV finds distinctive points in a photograph and in a rotated, shrunken copy. L2EMG describes the
patch around each point, and lines join the 40 best matches.
"""

from importlib.resources import files

import cv2
import matplotlib.pyplot as plt

import skl2emg as s

first = cv2.imread(str(files("skimage") / "data" / "astronaut.png"))
second = cv2.warpAffine(first, cv2.getRotationMatrix2D((256, 256), 30, 0.8), (512, 512))

detector = cv2.SIFT_create(500)
extractor = s.KeypointDescriptorExtractor()
keypoints1, descriptors1 = extractor.compute(first, detector.detect(first))
keypoints2, descriptors2 = extractor.compute(second, detector.detect(second))
matches = cv2.BFMatcher(cv2.NORM_L2, crossCheck=True).match(descriptors1, descriptors2)
best = sorted(matches, key=lambda match: match.distance)[:40]

flags = cv2.DRAW_MATCHES_FLAGS_NOT_DRAW_SINGLE_POINTS
drawing = cv2.drawMatches(first, keypoints1, second, keypoints2, best, None, flags=flags)
plt.figure(figsize=(9, 4.6), layout="constrained")
plt.imshow(drawing[..., ::-1])
plt.axis("off")
plt.show()
