"""Scattering against kymatio's NumPy back end, its invariance, and its accuracy on rotated digits."""

import warnings

import numpy as np
import scipy.fft
from _timing import best_time, duration, print_machine, print_table

# kymatio's top-level front ends do not import on current SciPy; these two do.
from kymatio.scattering1d.frontend.numpy_frontend import ScatteringNumPy1D
from kymatio.scattering2d.frontend.numpy_frontend import ScatteringNumPy2D
from scipy.ndimage import rotate, zoom
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from zonodl.annealing import Scattering

rng = np.random.default_rng(0)


def race(shape, count, scales, per_octave=1):
    data = rng.random((count, *shape))
    rows = data.reshape(count, -1)
    peer = ScatteringNumPy2D(scales, shape) if shape[1:] else ScatteringNumPy1D(scales, shape, per_octave)

    def run_peer(workers):
        with scipy.fft.set_workers(workers):
            return best_time(lambda: peer(data), budget=0.4)

    peer_time, theirs = min(map(run_peer, (1, -1)), key=lambda pair: pair[0])
    cells = [f"{count} of {'x'.join(map(str, shape))}, J={scales}, Q={per_octave}"]
    cells.append(f"{theirs[0].size:,} in {duration(peer_time)}")
    local = {"window": 2**scales, "rotations": False}
    for options in (local, {**local, "n_jobs": 1}, {}):
        ours = Scattering(shape, n_scales=scales, per_octave=per_octave, **options).fit(rows)
        ours.transform(rows[:1])
        seconds, features = best_time(lambda ours=ours: ours.transform(rows), budget=0.4)
        cells.append(f"{features.shape[1]:,} in {duration(seconds)} ({peer_time / seconds:.1f}x)")
    return cells


def agreement():
    """Compare on a periodic image, which kymatio takes as already padded and then crops by one cell."""
    image = rng.random((48, 48))
    theirs = ScatteringNumPy2D(3, (32, 32), pre_pad=True)(image)
    scattering = Scattering((48, 48), n_scales=3, window=8, rotations=False)
    ours = scattering.fit_transform([image.ravel()]).reshape(-1, 6, 6)[:, 1:-1, 1:-1]
    # kymatio numbers the angles from another axis, and sorts second-order paths by their first wavelet.
    keys = [[(j, (k + 7) % 8) for j, k in zip(p.scales, p.wavelets, strict=True)] for p in scattering.paths_]
    ours = ours[sorted(range(len(keys)), key=lambda i: (len(keys[i]), keys[i]))]
    errors = np.abs(ours / theirs - 1)
    print(f"\nRelative difference from kymatio: median {np.median(errors):.1%}, largest {errors.max():.1%}")


def invariance(shape):
    x = rng.random(shape)
    moved = np.roll(np.rot90(x) if x.ndim == 2 else x, [3, 5][: x.ndim], axis=range(x.ndim))
    before, after = Scattering(shape).fit_transform([x.ravel(), moved.ravel()])
    return shape, f"{np.abs(before - after).max() / np.abs(before).max():.0e}"


def digits(name, prepare, any_angle=True, after=np.asarray):
    """Train upright, and test on digits turned with linear and with cubic interpolation."""
    X, y = load_digits(return_X_y=True)
    images = np.array([prepare(x.reshape(8, 8)) for x in X])
    train, test, y_train, y_test = train_test_split(images, y, test_size=0.3, random_state=1)
    angles = rng.uniform(0, 360, len(test)) if any_angle else 90 * rng.integers(4, size=len(test))
    turned = [
        [after(rotate(x, a, reshape=False, order=order)).ravel() for x, a in zip(test, angles, strict=True)]
        for order in (1, 3)
    ]
    upright = [after(x).ravel() for x in train]
    models = SVC(), make_pipeline(Scattering(after(train[0]).shape), StandardScaler(), SVC())
    scores = [m.score(rows, y_test) for m in (m.fit(upright, y_train) for m in models) for rows in turned]
    return name, "any angle" if any_angle else "quarter turns", *(f"{score:.1%}" for score in scores)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="kymatio")
    print_machine("scipy", "kymatio")
    cases = [((8, 8), 1000, 2), ((28, 28), 100, 2), ((32, 32), 100, 3), ((128, 128), 6, 4)]
    cases += [((256,), 500, 5), ((1000,), 100, 6), ((4096,), 32, 8), ((4096,), 32, 8, 8)]
    header = ["Input", "kymatio: outputs, time", "Same windows", "Same windows, one thread", "Global average"]
    print_table(header, (race(*case) for case in cases))
    agreement()
    print_table(["Shape", "Change under a shift and a turn"], map(invariance, [(1000,), (8, 8), (45, 45)]))
    setups = [
        ("8x8", np.asarray, False),
        ("8x8, padded to 16x16", lambda x: np.pad(x, 4)),
        ("enlarged to 16x16, padded to 32x32", lambda x: np.pad(zoom(x, 2), 8)),
        ("8x8, no margin", np.asarray),
        ("8x8, padded only after the turn", np.asarray, True, lambda x: np.pad(x, 4)),
    ]
    header = [
        "Digits",
        "Test set",
        "Pixels, linear",
        "Pixels, cubic",
        "Scattering, linear",
        "Scattering, cubic",
    ]
    print_table(header, (digits(*setup) for setup in setups))
