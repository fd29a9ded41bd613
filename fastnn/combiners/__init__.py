"""Ways to merge the outputs of an ensemble's members (Chen, Fig. 28.8), usable on bare arrays."""

from fastnn._base.pickles import publish
from fastnn.combiners._base import Combiner
from fastnn.combiners._fixed import MajorityVote, Max, Median, Min, Product, Sum
from fastnn.combiners._fusion import BayesianFusion, DempsterShafer, LinearWeights
from fastnn.combiners._gates import AssociativeSwitch, SoftCompetition

__all__ = [
    "COMBINERS",
    "AssociativeSwitch",
    "BayesianFusion",
    "Combiner",
    "DempsterShafer",
    "LinearWeights",
    "MajorityVote",
    "Max",
    "Median",
    "Min",
    "Product",
    "SoftCompetition",
    "Sum",
]

COMBINERS: dict[str, type[Combiner]] = {
    "sum": Sum,
    "product": Product,
    "min": Min,
    "max": Max,
    "median": Median,
    "vote": MajorityVote,
    "bayes": BayesianFusion,
    "dempster_shafer": DempsterShafer,
    "linear": LinearWeights,
    "soft_competition": SoftCompetition,
    "switch": AssociativeSwitch,
}
"""By the names that an ensemble's `combiner` takes."""

publish(__name__)
