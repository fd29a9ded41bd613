"""LEGClust on shapes of unlike sizes and densities. Saves clustering.png."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs, make_circles, make_moons

from fastnn import LEGClust, plot

moons, _ = make_moons(300, noise=0.05, random_state=0)
rings, _ = make_circles((200, 60), noise=0.04, factor=0.3, random_state=0)
blob, _ = make_blobs(60, centers=[(1.7, 2.1)], cluster_std=0.2, random_state=0)
model = LEGClust().fit(np.r_[moons, rings + np.array([-0.3, 2.5]), blob])

figure, axes = plt.subplots(1, 3, figsize=(10, 3.6), width_ratios=[2, 2, 3], layout="constrained")
plot.layer_graph(model, 1, ax=axes[0])
plot.layer_graph(model, range(1, 6), ax=axes[1])
plot.dendrogram(model, 20, ax=axes[2]).set_title(f"{model.n_clusters_} clusters found")
figure.savefig("clustering.png")
