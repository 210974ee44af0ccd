"""For a block of points, the shares of `kernels.points` in `cells`, by each of its routes, and then the points."""

from numpy import float64, inf, uint64

from wfverify.backends.cpu_blocks import Block, fill_words, whole_vectors
from wfverify.backends.cpu_gammas import fill_exponentials, fill_gammas
from wfverify.backends.vector_memory import transpose_tile
from wfverify.kernels.dirichlet import (
    boosted_share,
    exponent,
    gamma_shape,
    log_coordinate,
    log_total,
    root_factor,
    share_or_log,
)
from wfverify.kernels.philox import ANGLE
from wfverify.kernels.points import BOOSTED, LOGS, SMALL, UNIT
from wfverify.kernels.primitives import Array, Index, max, min, real, sqrt
from wfverify.kernels.unit_alpha import complex_normal, rotation, shifted_square


def unit_shares_from_points(block: Block, own: Array, roots: Array, others: Array, cells: Array) -> None:
    """`cells` starts with exponentials and `roots` with the points."""
    key, first, size, words, _, spare = block
    width, last = whole_vectors(size), len(cells) - 1
    along_real, along_imaginary, total = spare[0], spare[1], spare[2]
    for j in range(width):
        along_real[j], along_imaginary[j], total[j] = 0, 0, 0
    for letter in range(last):
        if letter & 3 == 0:
            fill_words(key, first, width, ANGLE + (letter >> 2), 0, words)
        angles, z_real, z_imaginary, root = words[letter & 3], cells[letter], others[letter], roots[letter]
        for j in range(width):
            z_real[j], z_imaginary[j] = complex_normal(z_real[j], angles[j])
        for j in range(width):
            total[j] += root[j]
            root[j] = sqrt(root[j])
        for j in range(width):
            along_real[j] += z_real[j] * root[j]
            along_imaginary[j] += z_imaginary[j] * root[j]
    variates, last_x = cells[last], roots[last]
    for j in range(width):
        along_real[j], along_imaginary[j], variates[j] = rotation(
            own[j], along_real[j], along_imaginary[j], total[j] + last_x[j], sqrt(last_x[j])
        )
    for letter in range(last):
        row, z_imaginary, root = cells[letter], others[letter], roots[letter]
        for j in range(width):
            row[j] = shifted_square(row[j], z_imaginary[j], root[j], along_real[j], along_imaginary[j])


def shares_from_counts(
    block: Block, shapes: Array, mode: Index, counts: Array, exponents: Array, cells: Array, out: Array
) -> None:
    """The counts become the gammas' shapes."""
    letters, width, boosted = len(cells), whole_vectors(block.size), (mode & BOOSTED) != 0
    roots, top = block.spare[0], block.spare[2]
    if boosted:
        fill_exponentials(block.key, block.first, width, block.words, exponents, out)
    for j in range(width):
        top[j] = real(-inf)
    for letter in range(letters):
        row, exponent_row = counts[letter], exponents[letter]
        alpha, inverse_alpha = shapes[letter], shapes[letters + letter]
        for j in range(width if boosted else 0):
            own = exponent(inverse_alpha, row[j], exponent_row[j])
            exponent_row[j], top[j] = own, max(top[j], own)
        for j in range(width):
            row[j] = gamma_shape(alpha, inverse_alpha, row[j])
    fill_gammas(block, counts, cells)
    for letter in range(letters if boosted else 0):
        row, log_factors, unit = cells[letter], exponents[letter], shapes[2 * letters]
        for j in range(width):
            log_factors[j] = (log_factors[j] - top[j]) * unit
            roots[j] = root_factor(log_factors[j])
        if mode & LOGS:
            for j in range(width):
                row[j] = share_or_log(row[j], log_factors[j], roots[j])
        else:
            for j in range(width):
                row[j] = boosted_share(row[j], roots[j])


def normalise(width: Index, logs: bool, total: Array, logs_of_totals: Array, factors: Array, cells: Array) -> None:
    """Leaves a factor for each point, which `write_rows` applies."""
    for j in range(width):
        total[j] = 0.0
    for letter in range(len(cells)):
        row = cells[letter]
        for j in range(width):
            total[j] += float64(max(row[j], real(0)))
    for j in range(width):
        factors[j] = real(1) / real(total[j]) if (UNIT | SMALL) & (not logs) else real(total[j])
    if logs:
        for j in range(width):
            logs_of_totals[j] = log_total(factors[j])
        for letter in range(len(cells)):
            row = cells[letter]
            for j in range(width):
                row[j] = log_coordinate(row[j], factors[j], logs_of_totals[j])
        for j in range(width):
            factors[j] = 1


def write_rows(cells: Array, factors: Array, size: Index, out: Array) -> None:
    """It divides, so that a fixed letter is exactly 1. Where UNIT or SMALL none is, and a product is quicker."""
    letters = len(cells)
    tiled = size & -4 if letters >= 4 else 0
    for point in range(0, tiled, 4):
        for letter in range(0, letters, 4):
            transpose_tile(cells, min(letter, letters - 4), point, factors, out, UNIT | SMALL)
    for letter in range(letters):
        for j in range(uint64(tiled), uint64(size)):
            value = cells[letter, j] * factors[j] if UNIT | SMALL else cells[letter, j] / factors[j]
            out[j * uint64(letters) + uint64(letter)] = value
