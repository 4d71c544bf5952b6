"""A new head's first weights: a linear model, fitted in closed form to the backbone's vectors.

From a random head, few examples of a label are too few updates to find it, and the first gradients
are noise that damages the backbone. The constants were chosen on the data in docs/results.md.
"""

from typing import NamedTuple

import numpy as np

from bertzoo.training.calibration import lean, matching_scale, mean_margin
from bertzoo.training.scores import class_scores

_SHRINKAGE = 10  # the covariance is mixed with the identity, as if by so many more examples
_FOLDS = 8
_HALF_TRUSTED = 120  # examples, at which a cross-validated margin counts for half
_SHARPENING = 0.85  # a fine-tuned model leaves fewer examples near the boundary than a probe


class Probe(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray
    # The training examples' `mean_margin` at which unseen ones would get honest scores.
    honest_margin: float | None = None
    scores: dict[str, float] | None = None  # cross-validated
    honest_lean: list[float] | None = None  # for unbalanced classes: their `lean`, as a ratio


def class_probe(
    vectors: np.ndarray, classes: np.ndarray, weights: np.ndarray, count: int, named: int
) -> Probe:
    """Linear discriminant analysis. The last `named` examples are too easy to test on."""
    # Small logits for few classes: a loss that is satisfied at once would teach nothing more.
    usual_length = 4 * np.log(count)

    def fitted(kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = vectors[kept], classes[kept]
        centre, table = x.mean(axis=0), np.eye(count, dtype=x.dtype)[y]
        means = table.T @ (x - centre) / np.maximum(table.sum(axis=0), 1)[:, None]
        kernel = _whitened(means.T, x - centre - means[y])
        spread = max(_spread(x - centre), _spread(x) / 5)  # or dropout's noise would drown them
        length = np.linalg.norm(kernel, axis=0).mean() * spread
        kernel *= usual_length / max(length, 1e-9)
        # A mean of few examples is off by their noise, so that every new example is far from it.
        sizes = table.sum(axis=0)
        noise = np.square(x - centre - means[y]).sum() / max(len(y) - np.count_nonzero(sizes), 1)
        gain = (means * kernel.T).sum() / max(np.square(means).sum(), 1e-9)
        allowance = gain * noise / 2 * (sizes > 0) / np.maximum(sizes, 1)
        return kernel, allowance - allowance.mean() - ((centre + means / 2) * kernel.T).sum(axis=1)

    # Cross-validation shows how sure the logits may be, and so how much the priors count.
    tested, truth = vectors[: len(vectors) - named], classes[: len(vectors) - named]
    folds = np.argsort(truth, kind="stable").argsort() % _FOLDS
    unseen = np.zeros((len(truth), count), np.float32)
    for fold in np.unique(folds) if len(vectors) > 1 else ():
        kernel, bias = fitted(np.append(folds != fold, np.ones(named, bool)))
        unseen[folds == fold] = tested[folds == fold] @ kernel + bias
    priors = np.log(np.bincount(classes, weights, count) / weights.mean() + 1)
    priors = (priors - priors.mean()) / max(matching_scale(unseen, truth), 1)
    kernel, bias = fitted(np.ones(len(classes), bool))

    # Fine-tuning widens seen and unseen examples' margins nearly alike, so this one still holds
    # after it. From few examples it is noisy, and is drawn toward the usual one.
    margin = mean_margin(vectors @ kernel + bias + priors) * matching_scale(unseen + priors, truth)
    usual = usual_length * (count - 1) / count
    margin = np.average([_SHARPENING * margin, usual], weights=[len(classes), _HALF_TRUSTED])
    scores = class_scores(truth, unseen.argmax(axis=1), count)
    (middle, gap), sizes = lean(vectors @ kernel + bias + priors, classes), np.bincount(classes)
    ratio = (middle / gap).tolist() if sizes.max() >= 1.5 * sizes[sizes > 0].min() else None
    return Probe(kernel, bias + priors, float(margin), scores, ratio)


def value_probe(vectors: np.ndarray, targets: np.ndarray) -> Probe:
    """Ridge regression to each column of `targets`, stretched back to their scale."""
    x, y = vectors - vectors.mean(axis=0), targets - targets.mean(axis=0)
    kernel = _whitened(x.T @ y, x)
    fitted = x @ kernel
    kernel *= (fitted * y).sum(axis=0) / np.maximum(np.square(fitted).sum(axis=0), 1e-30)
    return Probe(kernel, targets.mean(axis=0) - vectors.mean(axis=0) @ kernel)


def _whitened(directions: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The columns, with less of the directions in which the rows of `noise` vary."""
    scatter = noise.T @ noise / (_SHRINKAGE * _spread(noise) ** 2)
    return np.linalg.solve(scatter + np.eye(len(scatter)), directions)


def _spread(rows: np.ndarray) -> float:
    return max(float(np.sqrt(np.square(rows).sum(axis=1).mean())), 1e-3)
