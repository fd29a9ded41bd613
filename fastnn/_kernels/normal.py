"""The constants from which every back end computes the normal distribution's tail.

Mills's ratio is the mass beyond w over the density at w. For w ≥ 0 it is P(y) / (w + CENTRE), with
y = (w - CENTRE) / (w + CENTRE). P meets it at Chebyshev's nodes, and errs by 1e-7 with the terms
for float32 and by 3e-14 with those for float64.
"""

CENTRE = 4.0
SINGLE_TERMS = (
    *(1.893219055, -1.523770795, 0.9704099528, -0.4675467943, 0.1513886003),
    *(-0.01885299177, -0.008713532336, 0.003949824721, 0.0003242076099, -0.0004076186552),
)
DOUBLE_TERMS = (
    *(1.893219063308448, -1.523770910819975, 0.9704095548750182, -0.4675409629995762),
    *(0.15139176206565105, -0.018900450821928417, -0.00872229207774069, 0.004087855177564848),
    *(3.3422345112228403e-4, -5.792660742713451e-4, -4.70200241124985e-6, 8.808389547994008e-5),
    *(1.6036527085816484e-6, -1.4817070768913254e-5, -1.2887885532109063e-6, 2.5332527002319683e-6),
    *(4.0694576455280167e-7, -3.7209247238934014e-7, -5.679903551936149e-8, 3.292225301265717e-8),
)

# The w beyond which the mass is exp(-t² / 2) is t - N(t) / D(t), within 5e-4 (Abramowitz and
# Stegun, 26.2.23).
QUANTILE_NUMERATOR = 2.515517, 0.802853, 0.010328
QUANTILE_DENOMINATOR = 1.0, 1.432788, 0.189269, 0.001308
