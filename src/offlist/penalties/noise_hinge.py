"""Contrastive collapse prevention: raise the energy of points outside the data."""

from torch import Generator, Tensor

from offlist.model.network import compute_distance, sample_gaussian_like
from offlist.model.prediction import Prediction

MARGIN = 1.0


def penalty(batch: Prediction, generator: Generator) -> Tensor:
    """a hinge that raises the energy of Gaussian noise a unit margin above the true state’s"""
    data_energy = compute_distance(batch.transition, batch.target)
    noise_energy = compute_distance(batch.transition, sample_gaussian_like(batch.target, generator))
    return (MARGIN + data_energy - noise_energy).relu().mean()
