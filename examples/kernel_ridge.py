"""The PAC-Bayes certificate of a model that is no network: kernel ridge regression.

It suits any classifier that is linear in the features of a kernel with k(x, x) = 1, once its scores
are divided by its norm.
"""

import numpy as np
from sklearn.datasets import make_moons
from sklearn.metrics.pairwise import rbf_kernel

from pnnjax.bounds import score_certificate

x, y = make_moons(2200, noise=0.2, random_state=0)
kernel = rbf_kernel(x, gamma=2.0)  # gamma was fixed in advance
dual = np.linalg.solve(kernel + np.eye(len(x)), 2.0 * y - 1)
scores = kernel @ dual / np.sqrt(dual @ kernel @ dual)
found = score_certificate(
    scores[200:],  # the first 200 rows are the reserved ones
    y[200:],
    kernel=kernel[200:, :200],
    reserved_kernel=kernel[:200, :200],
    reserved_scores=scores[:200],
)
print(found.certificate, found.randomised, sep="\n")
