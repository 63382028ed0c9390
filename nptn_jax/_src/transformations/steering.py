"""Turns small filters by any angle, in a steerable basis (Freeman and Adelson, 1991).

A harmonic of order m is a filter whose spectrum is R(frequency) exp(i m angle). To turn it is to
change its phase, with no interpolation. Few filters on a pixel grid are nearly such harmonics, and
the basis holds those that are. Stored weights depend on it, so its constants must not change.

On smooth images they respond at least 98% as one harmonic does. That leaves 6 of a 3x3 window's
9 dimensions, 12 of 25 and 23 of 49.
"""

import functools

import numpy as np

MAX_WINDOW = 31
_LEAST_PURITY = 0.98  # the share of a basis filter's response that is of its own order
_FREQUENCIES, _DIRECTIONS = 64, 128  # of the sums that stand for integrals over the spectrum


def _power(frequency: np.ndarray) -> np.ndarray:
    """The spectrum of the smooth images on which purity is judged. Frequencies reach pi."""
    return (1 + frequency**2) ** -5.0


@functools.cache
def _harmonics(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The complex basis filters (size * size, count), and their orders (count,)."""
    down, right = (np.indices((size, size)) - (size - 1) / 2).reshape(2, -1)
    frequency = (np.arange(_FREQUENCIES) + 0.5) * np.pi / _FREQUENCIES
    direction = np.arange(_DIRECTIONS)[:, None] * 2 * np.pi / _DIRECTIONS
    distance = np.cos(direction) * right - np.sin(direction) * down
    # Each pixel's spectrum, by frequency and order.
    spectra = np.fft.fft(np.exp(-1j * frequency[:, None, None] * distance), axis=1) / _DIRECTIONS
    area, least = frequency / (2 * _FREQUENCIES), _power(np.array(np.pi))

    # With `whitening`, a filter's mean square response is its squared length. The spectrum's
    # corners, beyond pi, cannot be turned: they count towards that, and towards no order.
    rows = (np.sqrt((_power(frequency) - least) * area)[:, None, None] * spectra).reshape(
        -1, size**2
    )
    response = (rows.conj().T @ rows).real + least * np.eye(size**2)
    whitening = np.linalg.inv(np.linalg.cholesky(response)).T
    filters: list[np.ndarray] = []
    orders: list[int] = []
    for order in range(2 * size):
        own = np.sqrt(_power(frequency) * area)[:, None] * spectra[:, order] @ whitening
        _, lengths, vectors = np.linalg.svd(own if order else own.real, full_matrices=False)
        filters += list(vectors[lengths**2 > _LEAST_PURITY] @ whitening.T)
        orders += [order] * (len(filters) - len(orders))
    return (filters / np.linalg.norm(filters, axis=1, keepdims=True)).T, np.array(orders)


def _basis(size: int, degrees: float) -> np.ndarray:
    """The real basis filters as columns, turned anticlockwise."""
    filters, orders = _harmonics(size)
    turned = filters * np.exp(1j * orders * np.deg2rad(degrees))
    return np.concatenate([turned.real, turned.imag[:, orders > 0]], axis=1)


@functools.lru_cache(maxsize=1024)
def turning_matrix(size: int, degrees: float) -> np.ndarray:
    """Takes a filter's size * size pixels to those of its steerable part, turned anticlockwise."""
    return _basis(size, degrees) @ np.linalg.pinv(_basis(size, 0))
