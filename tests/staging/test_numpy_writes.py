"""Writes to arrays, and which other arrays see them."""

import numpy as np
from plain import agrees, refusal

MATRIX = np.arange(12.0).reshape(3, 4)


def test_a_write_shows_through_every_view(executor):
    def written(a, n):
        row, column, backwards, flat = a[n], a.T[1], a[::-1, ::-2], a.reshape(-1)
        row[0] = -1
        column += 10
        backwards[0] = [7, 8]
        flat[n] = flat[0]
        return row, column, backwards, flat

    agrees(written, (MATRIX, -2), executor=executor)


def test_the_right_side_is_read_before_an_overlapping_write(executor):
    def shifted(a):
        a[1:] = a[:-1]
        a[:, 1:] += a[:, :-1]
        a[[0, 1]] = a[[1, 0]]
        a[1], a[2] = a[2], a[1]
        np.add(a[:, :2], a[:, 1:3], out=a[:, 2:])

    agrees(shifted, (MATRIX,), executor=executor)


def test_masks_and_arrays_of_indices():
    def scattered(a, keys):
        a[a > 8] *= 2
        a[0, keys] += 1
        a[:, keys][0] = 99
        np.add.at(a[1], keys, 1)
        np.maximum.at(a[2], keys, [30, 20, 25])
        a.T.flat[::5] = [-1, -2]

    agrees(scattered, (MATRIX, np.array([1, 1, -1])), (MATRIX, np.array([0, 1, 4])))


def test_a_reshape_is_a_view_just_where_numpys_is():
    def reshaped(a, step, rows):
        made = a[:, ::step].T.reshape(rows, -1)
        made[0] = -1
        return made

    agrees(reshaped, *[(MATRIX, step, rows) for step in (1, 2, 4, -1) for rows in (1, 2, 3, 4)], (MATRIX[:0], 1, 1))


def test_ravel_and_ascontiguousarray_copy_what_has_gaps():
    def packed(a, rows, step):
        a[:rows, ::step].ravel()[0] = -1
        np.ascontiguousarray(a[:rows, 1::step])[0, 0] = -2

    agrees(packed, (MATRIX, 3, 1), (MATRIX, 1, 1), (MATRIX, 3, 2), (MATRIX, 1, 4))


def test_a_copy_stays_apart():
    def copied(a):
        for copy in (np.tile(a, 1), np.roll(a, 0), a.clip(None, None), +a, a[[0, 1, 2]]):
            copy[0] = -1

    agrees(copied, (MATRIX,))


def test_views_in_a_list_stay_views():
    def gathered(a):
        rows = [row[1:] for row in a]
        a[1] = 0
        rows[-1][0] = 5
        return np.array(rows)

    agrees(gathered, (MATRIX,))


def test_out_and_where():
    def filled(a, totals):
        np.divide(1, a, out=a, where=a != 0)
        np.sum(a, 0, out=totals)[0] += 1
        np.copyto(a[0], totals, where=totals > 1)

    agrees(filled, (MATRIX, np.zeros(4)), (MATRIX, np.zeros(1)))


def test_an_array_without_axes_is_written_through_a_view():
    def written(a):
        a[None][0] = 4
        a[None][:0] = 5
        a += 1

    agrees(written, (np.array(2.5),))


def test_an_element_is_converted_as_numpy_does():
    def assigned(a, value):
        a[0] = value

    small = np.zeros(2, "int8")
    agrees(assigned, (small, -2.7), (small, float("nan")), (small, 300.0), (small, 127), (small, 128))


def test_a_broadcast_of_an_array_that_changes_is_refused():
    def stretched(a):
        twice = np.broadcast_to(a, (2, 3, 4))
        a[0] = 1
        return twice

    assert ".copy()" in refusal(stretched, MATRIX.copy()).help
