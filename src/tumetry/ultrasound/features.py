"""A region's mean and signal-to-noise ratio in each map, plane by plane and then over a tumour."""

import numpy as np


def region_statistics(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """From (map, pixel) values to (group, statistic): each map's mean, then each mean over its SD. NaN if absent."""
    means, ratios = [], []
    with np.errstate(divide="ignore", invalid="ignore"):
        for pixels in values:
            own, pixels = groups[~np.isnan(pixels)], pixels[~np.isnan(pixels)]
            sizes = np.bincount(own, minlength=count)
            means.append(np.bincount(own, pixels, count) / sizes)
            spread = np.sqrt(np.bincount(own, (pixels - means[-1][own]) ** 2, count) / (sizes - 1))
            ratios.append(np.where(spread > 0, means[-1] / spread, np.nan))
    return np.transpose([*means, *ratios])


def mean_of_known(rows: np.ndarray) -> np.ndarray:
    """Over the planes that have a value."""
    counts = (~np.isnan(rows)).sum(axis=0)
    return np.where(counts > 0, np.nansum(rows, axis=0) / np.maximum(counts, 1), np.nan)
