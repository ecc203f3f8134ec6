"""Fourier transforms, the mel scale, determinants and n-grams."""

import numpy as np
import pytest
from onnx_support import assert_fails, check_reading, check_sparingly, model_of, normal, refusal

COMPLEX, REAL = normal(2, 12, 7, 2), normal(2, 20, 1)


def parts(spectrum):
    return np.stack([spectrum.real, spectrum.imag], -1).astype("float32")


def test_a_transform_along_an_axis_that_the_run_gives():
    expected = parts(np.fft.ifft(COMPLEX @ [1, 1j], axis=1))
    check_reading("y = DFT<inverse=1>(x, , a)", expected=expected, x=COMPLEX, a=np.int64(-3))


@pytest.mark.parametrize(("length", "checker"), [(1, check_reading), (45, check_sparingly)])
def test_a_signal_is_cut_or_padded(length, checker):
    expected = parts(np.fft.rfft(REAL[..., 0], length))
    checker("y = DFT<onesided=1>(x, n)", opset=17, expected=expected, x=REAL, n=np.int64(length))


def test_half_a_spectrum_gives_a_real_signal():
    expected = np.fft.irfft(COMPLEX @ [1, 1j])[..., None].astype("float32")
    check_reading("y = DFT<onesided=1, inverse=1>(x)", expected=expected, x=COMPLEX)


def test_a_short_time_transform():
    frames = np.lib.stride_tricks.sliding_window_view(REAL[..., 0], 6, 1)[:, ::4] * np.hanning(7)[:6]
    constants = {"step": np.int64(4), "n": np.int64(6)}
    check_sparingly("w = HannWindow(n) y = STFT(x, step, w)", constants, expected=parts(np.fft.rfft(frames)), x=REAL)


def test_mel_weights():
    constants = {"rate": np.int64(8000), "low": np.float32(20), "high": np.float32(3800)}
    nodes, sizes = "y = MelWeightMatrix(bands, n, rate, low, high)", {"bands": np.int64(9), "n": np.int64(32)}
    check_reading(nodes, constants, **sizes)
    check_sparingly(nodes, constants | sizes)


def test_determinants_need_pivots_and_may_be_zero():
    x = np.float32([[[0, 2, 0], [1, 0, 0], [0, 0, 3]], [[1, 2, 3], [2, 4, 6], [0, 1, 1]], np.diag([1, np.nan, 0])])
    check_sparingly("y = Det(x)", expected=np.float32([-6, 0, np.nan]), x=x)
    check_reading("y = Det(x)", tolerance=1e-10, x=normal(7, 7, dtype="float64"))


@pytest.mark.parametrize(
    ("mode", "expected", "checker"),
    [("TF", [[2, 2, 3], [0, 0, 1]], check_sparingly), ("IDF", [[5, 7, 6], [0, 0, 6]], check_reading)],
)
def test_ngrams_are_counted_with_skips(mode, expected, checker):
    pool = "pool_int64s=[4, 9, 4, 9], ngram_counts=[0, 2], ngram_indexes=[0, 2, 1], weights=[5.0, 6.0, 7.0]"
    nodes = f'y = TfIdfVectorizer<mode="{mode}", min_gram_length=1, max_gram_length=2, max_skip_count=1, {pool}>(x)'
    checker(nodes, expected=np.float32(expected), x=np.int32([[9, 4, 4, 9, 1, 1, 9], [9, 0, 0, 0, 0, 0, -3]]))


@pytest.mark.parametrize(
    ("nodes", "n", "message"),
    [
        ("y = DFT(x, n)", 0, "`dft_length` must be at least 1, but is 0"),
        ("y = DFT(x, , n)", -1, "axis -1 is no axis of a signal"),
    ],
)
def test_what_only_the_run_finds_wrong(nodes, n, message):
    assert_fails(nodes, message, x=REAL, n=np.int64(n))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = DFT(x)", "1 or 2 elements, not 3"),
        ("y = STFT(x, n)", "`frame_step` must be at least 1"),
        ("y = Det(x)", "square"),
    ],
)
def test_a_refusal(nodes, message):
    assert message in str(refusal(model_of(nodes, {"x": normal(1, 4, 3)}, {"n": np.int64(0)})))
