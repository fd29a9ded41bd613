"""A protein family's coupled sites, from its alignment. Saves proteins.png.

    python proteins.py [alignment.fasta]

Without a file, a family is made up in which three pairs of sites carry opposite charges.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial.distance import cdist

from fastnn import CategoricalRBM, plot

ALPHABET = "ACDEFGHIKLMNPQRSTVWY-"


def read_fasta(path):
    """Lower-case letters and dots mark insertions, which are no part of the alignment."""
    records = ("\n" + Path(path).read_text(encoding="utf-8-sig")).split("\n>")[1:]
    letters = [[c for c in own.partition("\n")[2] if c.isupper() or c == "-"] for own in records]
    return ["".join(c if c in ALPHABET else "-" for c in own) for own in letters]


def made_up(n_rows=1000, n_sites=16):
    rng = np.random.default_rng(0)
    sites = [rng.choice([*ALPHABET], n_rows, p=rng.dirichlet([0.2] * 21)) for _ in range(n_sites)]
    for first, second in (1, 12), (3, 9), (6, 14):
        is_acid = rng.random(n_rows) < 0.5
        for site, acid in (first, is_acid), (second, is_acid ^ (rng.random(n_rows) < 0.9)):
            sites[site] = np.where(acid, rng.choice([*"DE"], n_rows), rng.choice([*"KR"], n_rows))
    return ["".join(row) for row in zip(*sites, strict=True)]


def weights_of(sequences):
    """A sequence shares its weight with those that differ from it at under a fifth of the sites."""
    codes = np.array([[*own.encode()] for own in sequences])
    return [1 / (cdist([row], codes, "hamming") < 0.2).sum() for row in codes]


sequences = read_fasta(sys.argv[1]) if len(sys.argv) > 1 else made_up()
rbm = CategoricalRBM(2 * len(sequences[0]), categories=ALPHABET, hidden="drelu", random_state=0)
rbm.fit(sequences, sample_weight=weights_of(sequences))
print("New sequences:", *map("".join, rbm.sample(3, random_state=0)), sep="\n")

figure, (left, right) = plt.subplots(
    1, 2, figsize=(10, 3.6), width_ratios=[2, 3], layout="constrained"
)
plot.couplings(rbm, ax=left)
plot.unit_weights(rbm, ax=right)
figure.savefig("proteins.png")
