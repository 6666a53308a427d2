"""The gate's tables and its plot."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from battery import KINDS
from matplotlib.figure import Figure
from trials import Case, Trial
from verdict import grouped, paired

ERRORS = "{:36}{:>4}{:>9}{:>9}{:>9}{:>9}{:>6}{:>8}{:>7}  {}"
CALIBRATION = "{:34}" + 6 * "{:>16}"


def _error(trial: Trial, decibels: float) -> str:
    if not trial.predicts:
        return f"{decibels:.1f}"
    share = 10 ** (decibels / 10)
    return f"R2 {1 - share:.3f}" if trial.suite == "cohorts" else f"{share:.4f}"


def _change(trial: Trial, decibels: float) -> str:
    return f"{10 ** (decibels / 10) - 1:+z.1%}" if trial.predicts else f"{decibels:+z.2f}"


def _errors_row(label: str, trials: Sequence[Trial], old: Mapping[Case, Trial]) -> None:
    answered, pairs = [trial for trial in trials if trial.answered], paired(trials, old)
    error = _error(answered[0], np.median([trial.error_db for trial in answered])) if answered else ""
    changes, ratio = ["", "", ""], ""
    if pairs:
        decibels = [pair.change_db for pair in pairs]
        changes = [_change(answered[0], summary(decibels)) for summary in (np.median, np.mean, np.max)]
        ratio = f"{sum(new.seconds for new, _ in pairs) / sum(was.seconds for _, was in pairs):.2f}"
    overconfident = sum(trial.overconfident for trial in trials) or "."
    seconds = f"{sum(trial.seconds for trial in trials):.1f}"
    counts = Counter(trial.chosen for trial in answered).most_common(3)
    counts += Counter(trial.status.upper() for trial in trials if trial.status != "converged").items()
    remarks = ", ".join(f"{name} {count}" for name, count in counts)
    print(
        ERRORS.format(label, len(trials), error, *changes, overconfident, seconds, ratio, remarks), flush=True
    )


def _errors_heading(title: str) -> None:
    print(
        "\n" + ERRORS.format(title, "n", "error", "median", "mean", "worst", "over", "CPU s", "ratio", "by")
    )


def by_family(trials: Sequence[Trial], old: Mapping[Case, Trial]) -> None:
    """The trials are those of one method on one suite."""
    _errors_heading(f"{trials[0].method} on {trials[0].suite}")
    for family, own in grouped(trials, "family").items():
        _errors_row(f"  {family}{' *' if own[0].held_out else ''}", own, old)


def by_suite(trials: Sequence[Trial], old: Mapping[Case, Trial]) -> None:
    _errors_heading(f"{trials[0].method} by suite")
    for suite, own in grouped(trials, "suite").items():
        _errors_row(f"  {suite}", own, old)
        if held_out := [trial for trial in own if trial.held_out]:
            _errors_row("    held out *", held_out, old)


def _shares(trials: Sequence[Trial]) -> dict[str, tuple[int, int]]:
    """Each figure, as so many of so many."""
    known = [t for t in trials if not math.isnan(t.nmse)]
    good, middling = [t for t in known if t.nmse < 0.01], [t for t in known if 1e-4 < t.nmse < 0.2]
    return {
        "overconfident": (sum(t.overconfident for t in known), len(known)),
        "good": (len(good), len(known)),
        "good doubted": (sum(t.uncertain for t in good), len(good)),
        "within 6 dB": (sum(t.nmse / 4 < t.estimate < 4 * t.nmse for t in middling), len(middling)),
        "true calls": (sum(t.true_calls for t in trials), sum(t.calls for t in trials)),
        "true sets": (sum(t.true_sets for t in trials), sum(t.sets for t in trials)),
    }


def calibration(trials: Sequence[Trial]) -> None:
    """How far the error estimates, probabilities and credible sets can be trusted."""
    print("\n" + CALIBRATION.format(f"{trials[0].method}'s claims", *_shares([])))
    for suite, own in grouped(trials, "suite").items():
        white = [t for t in own if t.family not in KINDS or KINDS[t.family].noise == "white"]
        rows = {
            f"  {suite}, white noise": white,
            "    of those, held out *": [t for t in white if t.held_out],
            "    other noise": [t for t in own if t not in white],
        }
        for label, chosen in rows.items():
            cells = [
                f"{part / whole:.1%} of {whole}" if whole else "" for part, whole in _shares(chosen).values()
            ]
            if any(cells):
                print(CALIBRATION.format(label, *cells))


def worst(trials: Sequence[Trial], old: Mapping[Case, Trial], count: int) -> None:
    """The problems that lost most, and then the overconfident ones."""

    def name(trial: Trial) -> str:
        return f"{trial.suite} {trial.family}, seed {trial.seed}"

    def describe(trial: Trial) -> str:
        estimate = f" (estimate {10 * math.log10(trial.estimate):.1f})" if trial.estimate > 0 else ""
        doubt = ", uncertain" if trial.uncertain and not trial.predicts else ""
        return f"{_error(trial, trial.error_db)}{estimate} by {trial.chosen}{doubt}, {trial.seconds:.2f} s"

    print("\nThe greatest losses")
    for pair in sorted(paired(trials, old), key=lambda pair: -pair.change_db)[:count]:
        new, change = pair.new, _change(pair.new, pair.change_db)
        print(f"{change:>8} {name(new)}: {describe(new)}; was {describe(pair.old)}")
    print("\nOverconfident")
    for trial in [trial for trial in trials if trial.overconfident][:count]:
        print(f"  {name(trial)}: {describe(trial)}")


def plot(trials: Sequence[Trial], path: Path) -> None:
    """Estimated against true errors."""
    trials = [trial for trial in trials if not math.isnan(trial.nmse)]

    def decibels(values: list[float]) -> np.ndarray:
        return 10 * np.log10(np.clip(np.nan_to_num(values, nan=30), 1e-7, 30))

    axes = Figure(figsize=(6, 5.5), layout="constrained").subplots()
    axes.fill_between([-72, 17], [-78, 11], [-66, 23], color="0.92", label="within 6 dB")
    for label, colour, chosen in (
        ("called sure", "tab:blue", [t for t in trials if not (t.uncertain or t.overconfident)]),
        ("called uncertain", "tab:orange", [t for t in trials if t.uncertain and not t.overconfident]),
        ("overconfident", "tab:red", [t for t in trials if t.overconfident]),
    ):
        points = decibels([t.nmse for t in chosen]), decibels([t.estimate for t in chosen])
        axes.scatter(*points, s=9, color=colour, label=f"{label} ({len(chosen)})")
    axes.set(xlim=(-72, 17), xlabel="true NMSE (dB; exact answers at -70)")
    axes.set(ylim=(-72, 17), ylabel="estimated NMSE (dB; none at the top)")
    axes.legend(loc="lower right")
    axes.figure.savefig(path, dpi=100)
