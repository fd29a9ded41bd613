"""Artificial genomes that keep each population's share. Saves genomes.png.

    python genomes.py [haplotypes.npy]

The file has a row of zeros and ones for each haplotype. Without one, three populations are made up.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from fastnn import RBM, plot


def made_up(n_sites=150):
    rng = np.random.default_rng(0)
    ancestral = rng.uniform(0.1, 0.9, n_sites)
    frequencies = rng.beta(2 * ancestral, 2 * (1 - ancestral), (3, n_sites))
    return rng.random((1500, n_sites)) < frequencies[rng.choice(3, 1500, p=[0.6, 0.3, 0.1])]


X = np.load(sys.argv[1]) if len(sys.argv) > 1 else made_up()
X = np.random.default_rng(0).permutation(X)
held_out, train = np.split(X, [len(X) // 5])

rbm = RBM(16, random_state=0).fit(train)
samples, worth = rbm.sample(len(train), return_effective_size=True, random_state=0)
print(f"Held-out log-likelihood {rbm.score(held_out):.1f}; the samples are worth {worth:.0f} rows.")

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
plot.principal_components(rbm, train, samples, ax=left)
plot.moments(rbm, train, samples, ax=middle)
plot.moments(rbm, train, samples, order=2, ax=right)
figure.savefig("genomes.png")
