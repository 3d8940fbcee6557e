"""A tree of at most 1,000 leaves against a flat classifier of 1,000 codevectors, on 200,000 samples.

The two classes alternate among the components of a Gaussian mixture. Accuracy is on 50,000 other samples.
"""

from _timing import best_time, duration, print_machine, print_table
from sklearn.datasets import make_blobs

from zonodl.annealing import AnnealingClassifier, AnnealingTreeClassifier

TRAINING = 200_000
MIXTURES = (2, 500, 0.12), (2, 800, 0.15), (4, 400, 0.7), (8, 500, 1.3), (16, 400, 3)


def measure(model, X, y):
    fit, _ = best_time(lambda: model.fit(X[:TRAINING], y[:TRAINING]))
    predict, _ = best_time(lambda: model.predict(X[:TRAINING]), budget=0.3)
    return fit, predict, 100 * model.score(X[TRAINING:], y[TRAINING:])


def rows():
    for dim, components, spread in MIXTURES:
        X, component = make_blobs(
            TRAINING + 50_000, dim, centers=components, cluster_std=spread, random_state=77
        )
        y, tree = component % 2, AnnealingTreeClassifier(1000)
        for model in (AnnealingClassifier(), tree):
            model.fit(X[:2000], y[:2000]).predict(X[:9])
        flat_fit, flat_predict, flat_accuracy = measure(AnnealingClassifier(1000), X, y)
        fit, predict, accuracy = measure(tree, X, y)
        wide_fit, _, wide_accuracy = measure(AnnealingTreeClassifier(1000, branching=256), X, y)
        yield (
            f"d = {dim}, {components} components",
            tree.n_leaves_,
            f"{duration(fit)} / {duration(flat_fit)} ({flat_fit / fit:.1f}x)",
            f"{duration(predict)} / {duration(flat_predict)} ({flat_predict / predict:.1f}x)",
            f"{accuracy:.2f} / {flat_accuracy:.2f}",
            f"{wide_accuracy:.2f} ({flat_fit / wide_fit:.1f}x)",
        )


if __name__ == "__main__":
    print_machine()
    print_table(
        [
            "mixture",
            "leaves",
            "fit: tree / flat",
            "predict: tree / flat",
            "accuracy: tree / flat",
            "`branching=256`: accuracy (fit)",
        ],
        rows(),
    )
