"""Boltzmann machines: a pair of unit types, and the rules that sample and train any such pair."""
