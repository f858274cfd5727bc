"""Training each class's two multi-input SVMs, on all images and without each fold."""

from dataclasses import dataclass, replace
from threading import Semaphore

import numpy as np

from boxwise._support.progress import progress
from boxwise._support.threads import in_threads
from boxwise.joint.decision import BOX, PRESENCE
from boxwise.joint.kernels import Kernels

FOLDS = 3
# Closing the duality gap further changes neither the ranking nor the graph.
GAP = 0.01
# The weights are learned at a lower C than the SVMs. At a high one, any kernel that can memorise rows gets weight.
_WEIGHTS_COST_SHARE = 0.2
# libsvm takes a float64 kernel of its working set. Past this many rows, the commoner label is sampled.
_MOST_ROWS = 8000
_BYTES_PER_PAIR = 16


@dataclass(frozen=True)
class RegionExamples:
    """The kernels' rows. `answers` and `counted` are (rows, classes, 2), for the box and for the class's presence."""

    kernels: Kernels
    answers: np.ndarray
    counted: np.ndarray
    folds: np.ndarray


@dataclass(frozen=True)
class Classifiers:
    """Every class's SVMs under one weighting.

    Attributes:
        weights: (classes, kernels), each row on the simplex.
        coefficients: (kernels, references, classes, 2) float32 factors of the kernel values, weights included.
        biases: (classes, 2).
        gaps: (classes,) the relative duality gap of each class's weights.
    """

    weights: np.ndarray
    coefficients: np.ndarray
    biases: np.ndarray
    gaps: np.ndarray

    @classmethod
    def blank(cls, classes: int, references: int) -> "Classifiers":
        coefficients = np.zeros((classes + 1, references, classes, 2), np.float32)
        return cls(np.zeros((classes, classes + 1)), coefficients, np.zeros((classes, 2)), np.zeros(classes))


def train_classifiers(
    examples: RegionExamples, weights: np.ndarray | None, cost: float, references: int, budget: float
) -> list[Classifiers]:
    """Return classifiers for these weights, or for learned ones: a set without each fold, then one of all rows."""
    # Applying a model needs no scikit-learn, which takes a second to import.
    from boxwise.joint.mkl import KernelLearner, Machine

    kernels, (rows, classes, _) = examples.kernels, examples.answers.shape
    sets = [Classifiers.blank(classes, references) for _ in range(FOLDS + 1)]
    room = Semaphore(max(1, int(budget / 2 / (_BYTES_PER_PAIR * min(rows, _MOST_ROWS) ** 2))))

    def solve(
        label: int, used: np.ndarray, start: np.ndarray | None, guesses: list[np.ndarray | None]
    ) -> list[Machine]:
        def problem(answer: int, cost: float) -> KernelLearner:
            answers = examples.answers[:, label, answer]
            return KernelLearner(
                kernels, answers, _costs(answers, examples.counted[:, label, answer] & used, cost), GAP
            )

        with room:
            if weights is not None:
                return [problem(answer, cost).solve(weights[label], guesses[answer]) for answer in (BOX, PRESENCE)]
            learned = problem(BOX, cost * _WEIGHTS_COST_SHARE).learn(start, guesses[BOX])
            box = problem(BOX, cost).solve(learned.weights, learned.margins)
            return [replace(box, gap=learned.gap), problem(PRESENCE, cost).solve(learned.weights, box.margins)]

    def keep(machines: list[Machine], label: int, into: Classifiers) -> None:
        into.weights[label], into.gaps[label] = machines[BOX].weights, machines[BOX].gap
        for answer, machine in enumerate(machines):
            into.biases[label, answer] = machine.bias
            for which in np.flatnonzero(machine.weights).tolist():
                expansion = kernels.expansion(which, machine.support, machine.coefficients)
                into.coefficients[which, :, label, answer] = machine.weights[which] * expansion

    with progress("Training classifiers", classes) as advance:

        def train(label: int) -> None:
            guesses = np.empty((2, rows))
            for fold in range(FOLDS):
                # Each fold learns its own weights from the start, so that nothing of its images leaks into them.
                unseen = examples.folds == fold
                machines = solve(label, ~unseen, None, [None, None])
                guesses[:, unseen] = [machine.margins[unseen] for machine in machines]
                keep(machines, label, sets[fold])
            start = np.mean([each.weights[label] for each in sets[:FOLDS]], axis=0)
            keep(solve(label, np.ones(rows, bool), start, list(guesses)), label, sets[FOLDS])
            advance(1)

        # The commonest class takes longest, so it starts first.
        in_threads(train, np.argsort(-examples.answers[..., PRESENCE].sum(axis=0)).tolist())
    return sets


def _costs(answers: np.ndarray, used: np.ndarray, cost: float) -> np.ndarray:
    """Weigh each label by the root of its rarity: a full balance lets a few odd hits bend the boundary."""
    costs = np.zeros(len(answers))
    rarer, commoner = sorted((np.flatnonzero(used & (answers == side)) for side in (True, False)), key=len)
    for side, most in ((rarer, _MOST_ROWS // 2), (commoner, _MOST_ROWS - min(len(rarer), _MOST_ROWS // 2))):
        if len(side):
            kept = side[np.linspace(0, len(side) - 1, min(len(side), most)).astype(int)]
            costs[kept] = cost * np.sqrt(used.sum() / (2 * len(side))) * len(side) / len(kept)
    return costs
