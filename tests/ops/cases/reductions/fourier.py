import numpy as np
from table import case, f32, i32

CASES = [
    case("dft(%a, %b)", f32([1, 2, 3, 4]), f32([0, 0, 0, 0]), expect=(f32([10, -2, -2, -2]), f32([0, 2, 0, -2]))),
    case(
        "dft(%a, %b)",
        f32([[1, 2], [1, 2]]),
        f32([[0, 0], [0, np.inf]]),
        expect=(f32([[3, -1], [np.nan] * 2]), f32([[0, 0], [np.nan] * 2])),
    ),
    case("dft(%a, %b, inverse=True)", (2, 6), (2, 6)),
    case(
        "stft(%a, %b, n_fft=2, hop_length=2, win_length=2)",
        *(f32([1, 2, 3, 5, 9]), i32([1, 2])),
        expect=f32([[[5, 0], [13, 0]], [[-3, 0], [-7, 0]]]),
    ),
    case("stft(%a, %b, n_fft=5, hop_length=2, win_length=3, normalized=True, onesided=False)", (2, 9), (5,)),
]
WITHOUT_RULE = {"stft": "TVM has none either"}
UNCHECKED = {"stft(": "it has no rule"}
