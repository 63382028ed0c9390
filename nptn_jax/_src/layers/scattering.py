"""The scattering transform (Bruna and Mallat, 2013): fixed wavelets, moduli and local averages."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from nptn_jax._src.errors import InputError, check_count


def _spectrum(
    shape: tuple[int, ...], width: float, slant: float, angle: float, frequency: float
) -> np.ndarray:
    """Of a Gabor filter on a periodic grid. A wavelet is corrected to sum to zero."""
    rows, columns = np.meshgrid(*(np.arange(-2 * n, 2 * n) for n in shape), indexing="ij")
    along = rows * np.cos(angle) + columns * np.sin(angle)
    across = columns * np.cos(angle) - rows * np.sin(angle)
    envelope = np.exp(-(along**2 + (slant * across) ** 2) / (2 * width**2))
    envelope *= slant / (2 * np.pi * width**2)
    wave = envelope * np.exp(1j * frequency * along)
    if frequency:
        wave -= envelope * wave.sum() / envelope.sum()
    return np.fft.fft2(wave.reshape(4, shape[0], 4, shape[1]).sum(axis=(0, 2))).real


@functools.lru_cache(maxsize=8)
def _filters(
    shape: tuple[int, ...], scales: int, orientations: int
) -> tuple[np.ndarray, np.ndarray]:
    """The spectra of the wavelets (J, L, *shape), and of the Gaussian."""
    angles = np.pi * (orientations // 2 - 1 - np.arange(orientations)) / orientations
    wavelets = [
        [_spectrum(shape, 0.8 * 2**j, 4 / orientations, a, 0.75 * np.pi / 2**j) for a in angles]
        for j in range(scales)
    ]
    return np.array(wavelets), _spectrum(shape, 0.8 * 2 ** (scales - 1), 1, 0, 0)


def _filtered(spectra: jax.Array, filters: np.ndarray, step: int) -> jax.Array:
    """Every `step`-th sample of a convolution. A coarser signal meets cropped filters."""
    height, width = spectra.shape[-2:]
    rows, columns = (np.fft.fftfreq(n, 1 / n).round().astype(int) for n in (height, width))
    cropped = filters[..., rows[:, None], columns].astype(np.complex64)
    product = spectra * cropped[(None,) * (spectra.ndim - cropped.ndim)]
    folded = product.reshape(*product.shape[:-2], step, height // step, step, width // step)
    return jnp.fft.ifft2(folded.mean(axis=(-4, -2)))


class Scattering(nn.Module):
    """Maps images (B, H, W, C) to (B, H / 2^J, W / 2^J, C * K) features. It has no parameters.

        x * phi,    |x * psi[j, l]| * phi,    ||x * psi[j, l]| * psi[j', l']| * phi  for j' > j

    The psi are Morlet wavelets of J scales and L orientations, and phi is a Gaussian. A channel's
    K = 1 + J L + L^2 J (J - 1) / 2 features are in that order, and equal Kymatio's. See Bruna and
    Mallat, "Invariant Scattering Convolution Networks", 2013.

    Attributes:
        scales: J. Images need at least 2^J pixels a side.
        orientations: L, an even number.
        across_orientations: Whether to filter the second order circularly along l, at each fixed
            l' - l, as Oyallon and Mallat do ("Deep Roto-Translation Scattering", 2015). Our choice
            of filters is the Fourier basis, applied after the averaging and followed by a modulus.
            That leaves L / 2 + 1 of each L features.

    Example:
        >>> Scattering(2, 4).apply({}, jnp.ones((1, 16, 16, 1))).shape
        (1, 4, 4, 25)
    """

    scales: int = 2
    orientations: int = 8
    across_orientations: bool = False

    def __call__(self, x: jax.Array) -> jax.Array:
        cell, count = 2 ** check_count("scales", self.scales, 1, 10), self.orientations
        if check_count("orientations", count, 2, 64) % 2:
            raise InputError(f"orientations must be even, got {count}")
        if x.ndim != 4 or min(x.shape[1:3]) < cell:
            raise InputError(
                f"scales={self.scales} needs images (B, H, W, C) of at least {cell} pixels a side, "
                f"got {x.shape}"
            )
        shape = tuple((side // cell + 2) * cell for side in x.shape[1:3])
        margins = [
            ((n - side) // 2, (n - side + 1) // 2)
            for n, side in zip(shape, x.shape[1:3], strict=True)
        ]
        planes = jnp.pad(
            jnp.moveaxis(x, -1, 1).astype(jnp.float32), [(0, 0), (0, 0), *margins], "reflect"
        )
        wavelets, gaussian = _filters(shape, self.scales, count)

        def moduli(spectra: jax.Array, scale: int, step: int) -> jax.Array:
            """Their spectra, with a new axis of orientations before the last two."""
            return jnp.fft.fft2(jnp.abs(_filtered(spectra[..., None, :, :], wavelets[scale], step)))

        def averaged(spectra: jax.Array) -> jax.Array:
            return _filtered(spectra, gaussian, spectra.shape[-1] * cell // shape[1]).real[
                ..., 1:-1, 1:-1
            ]

        image = jnp.fft.fft2(planes)
        first = [moduli(image, j, 2**j) for j in range(self.scales)]
        features = [averaged(image)[:, :, None], *map(averaged, first)]
        for j, spectra in enumerate(first[:-1]):
            later = [averaged(moduli(spectra, k, 2 ** (k - j))) for k in range(j + 1, self.scales)]
            second = jnp.stack(later, axis=3)  # (B, C, l, j', l', h, w)
            if self.across_orientations:
                relative = jnp.stack([jnp.roll(second[:, :, i], -i, 3) for i in range(count)], 2)
                second = jnp.abs(jnp.fft.rfft(relative, axis=2)) / count
            features.append(jax.lax.collapse(second, 2, 5))
        return jnp.moveaxis(jax.lax.collapse(jnp.concatenate(features, axis=2), 1, 3), 1, -1)
