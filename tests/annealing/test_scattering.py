import numpy as np
import pytest
from scipy.ndimage import rotate
from sklearn.datasets import load_digits
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import (
    check_transformer_get_feature_names_out,
    parametrize_with_checks,
)

from zonodl._core.errors import LimitError
from zonodl.annealing import Scattering


@parametrize_with_checks([Scattering()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def spatial_morlet(shape, scale, angle, slant):
    """The textbook wavelet, summed over periods in space, where the package works in frequency."""
    down, right = np.meshgrid(*(np.arange(-6 * n, 6 * n) for n in shape), indexing="ij")
    along, across = down * np.sin(angle) + right * np.cos(angle), down * np.cos(angle) - right * np.sin(angle)
    envelope = np.exp(-(along**2 + (slant * across) ** 2) / (2 * (0.8 * 2**scale) ** 2))
    wave = np.exp(0.75j * np.pi / 2**scale * along)
    wavelet = envelope * (wave - np.average(wave, weights=envelope)) / envelope.sum()
    return wavelet.reshape(12, shape[0], 12, shape[1]).sum(axis=(0, 2))


@pytest.mark.parametrize("shape", [(27, 20), (50, 41)], ids=["every point", "subsampled"])
def test_coefficients_match_direct_convolution(shape):
    image = np.random.default_rng(0).random(shape)
    scattering = Scattering(shape, rotations=False)
    features = scattering.fit_transform([image.ravel()])[0]
    bank = [[np.fft.fft2(spatial_morlet(shape, j, np.pi * k / 8, 0.5)) for k in range(8)] for j in range(3)]
    assert len(features) == 1 + 3 * 8 + 3 * 64
    for path, feature in zip(scattering.paths_, features, strict=True):
        layer = image
        for scale, k in zip(path.scales, path.wavelets, strict=True):
            layer = np.abs(np.fft.ifft2(np.fft.fft2(layer) * bank[scale][k]))
        assert feature == pytest.approx(layer.mean(), rel=0.02)  # responses below 1% are cut


def test_a_tone_lands_on_its_wavelet_with_half_its_amplitude():
    tone = 5 + 2 * np.cos(0.75 * np.pi / 4 * np.arange(320))
    scattering = Scattering(per_octave=8, n_scales=4).fit([tone])
    features = scattering.transform([tone])[0]
    peak = 1 + features[1:].argmax()
    assert scattering.paths_[peak][:3] == (1, (2,), (0,))
    np.testing.assert_allclose(features[[0, peak]], [5, 1], atol=1e-9)
    assert max(f for f, path in zip(features, scattering.paths_, strict=True) if path.order == 2) < 0.01


@pytest.mark.parametrize("length", [1, 2, 7, 64, 100, 257])
def test_signals_are_invariant_to_every_circular_shift(length):
    signal = 255 * np.random.default_rng(length).random(length)
    features = Scattering(per_octave=3).fit_transform([np.roll(signal, k) for k in range(min(length, 20))])
    assert np.ptp(features, axis=0).max() < 1e-10


@pytest.mark.parametrize("n_angles", [2, 6, 8])
@pytest.mark.parametrize("shape", [(2, 2), (8, 8), (13, 13), (28, 28), (10, 17)])
def test_images_are_invariant_to_shifts_and_quarter_turns(shape, n_angles):
    image = 255 * np.random.default_rng(1).random(shape)
    moved = [np.roll(np.rot90(image, k), (k, 3 * k), axis=(0, 1)) for k in range(4)]
    features = [Scattering(x.shape, n_angles=n_angles).fit_transform([x.ravel()]) for x in moved]
    assert np.ptp(features, axis=0).max() < 1e-10


@pytest.mark.parametrize("shape", [(64, 64), (48, 65)])
def test_subsampled_images_stay_invariant_even_when_regular(shape):
    rng, (down, right) = np.random.default_rng(7), np.indices(shape)
    images = [
        rng.random(shape),
        np.hypot(down - 20.5, right - 20) < 9,
        (np.maximum(down, right) < 30) & (np.minimum(down, right) < 5),
        np.cos(np.pi * (down + 0.5) / 4) + rng.random(shape[1]),
        (down % 8 < 4) ^ (rng.random(shape[1]) < 0.5),
    ]
    features = []
    for k in range(3):
        moved = np.roll(np.rot90(images, k, axes=(1, 2)), (k, 3 * k), axis=(1, 2))
        features.append(Scattering(moved.shape[1:]).fit_transform(moved.reshape(5, -1)))
    assert np.ptp(features, axis=0).max() < 1e-12


def test_a_pinwheel_keeps_its_orientations_under_shifts():
    blade = np.random.default_rng(10).random((14, 14))
    image = np.pad(sum(np.rot90(blade, k) for k in range(4)), (0, 31))
    moved = [np.roll(image, (k, 2 * k + 1), axis=(0, 1)).ravel() for k in range(8)]
    assert np.ptp(Scattering((45, 45), rotations=False).fit_transform(moved), axis=0).max() < 1e-12


def test_faint_noise_in_an_empty_octave_stays_faint():
    down, right = np.indices((16, 16))
    images = [np.ones((16, 16)), (down + right) % 2, np.cos(5 * np.pi / 8 * down), (-1.0) ** down]
    X = np.reshape(images, (4, -1))
    scattering, noise = Scattering((16, 16)).fit(X), np.random.default_rng(11).normal(0, 1e-7, X.shape)
    np.testing.assert_allclose(scattering.transform(X + noise), scattering.transform(X), atol=1e-4)


def test_subsampled_signals_stay_invariant_and_close_to_the_full_average():
    t = np.arange(4000)
    tones = np.cos(np.pi * (t + 0.5) / 8) + np.cos(np.pi * (t + 0.5) / 12.5)
    signals = np.array([np.random.default_rng(8).normal(size=4000), tones, t % 100 < 50])
    scattering = Scattering(n_scales=7).fit(signals)
    features = [scattering.transform(np.roll(signals, k, axis=1)) for k in (0, 1, 1237)]
    assert np.ptp(features, axis=0).max() < 1e-12
    frequencies = 2 * np.pi * np.fft.fftfreq(4000)
    for path, values in zip(scattering.paths_, features[0].T, strict=True):
        layer = signals
        for scale in path.scales:
            bells = [
                np.exp(-0.32 * (2**scale * (frequencies + 2 * np.pi * np.c_[[-1, 0, 1]]) - center) ** 2).sum(
                    0
                )
                for center in (0.75 * np.pi, 0)
            ]
            layer = np.abs(np.fft.ifft(np.fft.fft(layer) * (bells[0] - bells[1] * bells[0][0] / bells[1][0])))
        np.testing.assert_allclose(values, layer.mean(axis=1), atol=0.005)


def test_rotation_invariant_features_are_ratios_to_their_octave():
    image = np.random.default_rng(9).random((1, 144))
    plain, invariant = (Scattering((12, 12), rotations=turns).fit(image) for turns in (False, True))
    raw, features = plain.transform(image)[0], invariant.transform(image)[0]

    def mean(scales):
        return raw[[path.scales == scales for path in plain.paths_]].mean()

    assert features[invariant.paths_.index((1, (1,), (), 0))] == pytest.approx(mean((1,)))
    second = [path.scales == (1, 2) and not path.harmonic for path in invariant.paths_]
    assert features[second].mean() == pytest.approx(mean((1, 2)) / mean((1,)))
    np.testing.assert_allclose(invariant.transform(np.full((2, 144), [[0], [3.3]]))[:, 1:], 0, atol=1e-7)


def test_orientation_is_kept_on_request():
    stripes = np.tile(np.cos(np.pi / 2 * np.arange(16)), (16, 1))
    upright, turned = Scattering((16, 16), rotations=False).fit_transform(
        [stripes.ravel(), stripes.T.ravel()]
    )
    assert np.abs(upright - turned).max() > 0.1


@pytest.mark.parametrize(("shape", "window", "cells"), [((24, 32), 8, (3, 4)), ((1, 96), 4, (1, 24))])
def test_local_averages_move_with_the_input(shape, window, cells):
    image = np.random.default_rng(2).random(shape)
    scattering = Scattering(shape, window=window, n_scales=3)
    features = scattering.fit_transform([image.ravel(), np.roll(image, window, axis=1).ravel()])
    before, after = features.reshape(2, len(scattering.paths_), *cells)
    np.testing.assert_allclose(np.roll(before, 1, axis=2), after, atol=1e-12)


@pytest.mark.parametrize("shape", [(1, 1001), (45, 50)])
def test_local_averages_sum_to_the_global_one_at_any_size(shape):
    X = np.random.default_rng(3).random((1, shape[0] * shape[1]))
    overall = Scattering(shape, n_scales=3, rotations=False).fit_transform(X)[0]
    local = Scattering(shape, n_scales=3, rotations=False, window=8).fit_transform(X)
    np.testing.assert_allclose(local.reshape(len(overall), -1).mean(axis=1), overall, rtol=0.06)


@pytest.mark.parametrize(("by", "count"), [("scale", 3), ("order", 2)])
def test_levels_are_growing_subsets_of_the_columns(by, count):
    X = np.random.default_rng(4).random((3, 144))
    scattering = Scattering((12, 12)).fit(X)
    columns = dict(zip(scattering.get_feature_names_out(), scattering.transform(X).T, strict=True))
    levels, seen = scattering.levels(by), set()
    assert len(levels) == count
    for level in levels:
        names = level.get_feature_names_out()
        assert seen < set(names)
        seen = set(names)
        np.testing.assert_allclose(level.transform(X).T, [columns[name] for name in names], atol=1e-14)
    assert seen == set(columns)
    check_transformer_get_feature_names_out("Scattering", Scattering())


def test_threads_and_units_do_not_matter():
    X = np.random.default_rng(5).normal(size=(70, 500))
    serial = Scattering(n_jobs=1).fit_transform(X)
    np.testing.assert_array_equal(Scattering(n_jobs=2).fit_transform(X), serial)
    for unit in (1e-200, 1e200):
        np.testing.assert_allclose(Scattering().fit_transform(unit * X[:2]) / unit, serial[:2], atol=1e-12)


@pytest.mark.parametrize(("margin", "spline"), [(0, 3), (4, 3), (4, 1)])
def test_trained_on_upright_digits_it_reads_turned_ones(margin, spline):
    rng = np.random.default_rng(6)
    X, y = load_digits(return_X_y=True)
    order = rng.permutation(len(X))[:900]
    images, y = np.pad(X[order].reshape(-1, 8, 8), [(0, 0), (margin, margin), (margin, margin)]), y[order]
    angles = rng.uniform(0, 360, 200) if margin else 90 * rng.integers(1, 4, 200)
    turned = [
        rotate(x, a, reshape=False, order=spline).ravel() for x, a in zip(images[700:], angles, strict=True)
    ]
    model = make_pipeline(Scattering(images.shape[1:]), StandardScaler(), SVC())
    assert model.fit(images[:700].reshape(700, -1), y[:700]).score(turned, y[700:]) >= 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (8, 9)}, "72 values, but rows have 64"),
        ({"shape": (4, 4, 4)}, "one channel"),
        ({"shape": (8, 8), "n_scales": 4}, "at most 3"),
        ({"shape": (8, 8), "n_angles": 5}, "even"),
        ({"shape": (8, 8), "per_octave": 2}, "n_angles"),
        ({"order": 3}, "0, 1 or 2"),
        ({"window": 0}, "window"),
        ({"finest_scale": 6}, "finest_scale"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Scattering(**options).fit(np.ones((2, 64)))


def test_unflattened_images_and_huge_banks_are_refused():
    with pytest.raises(ValueError, match=r"shape=\(8, 8\)"):
        Scattering().fit(np.ones((2, 8, 8)))
    with pytest.raises(LimitError, match="paths"):
        Scattering((8, 8), n_angles=1000).fit(np.ones((2, 64)))
