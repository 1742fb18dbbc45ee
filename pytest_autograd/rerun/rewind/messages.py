"""What a rewind says beside its findings."""

from pathlib import Path

NO_OPTIMIZER = (
    "no optimizer took a step, so there was no step to rewind: the run was traced in full, as it "
    "is without --rewind. Update the weights through an optimizer to have them watched lightly"
)
UNTRACED_STEPS = "in the steps that were not traced, only a NaN or inf in a gradient was looked for"
STAYS_COMPILED = "compiled code stays compiled, so the first steps were not traced"
STEPS_IN_BACKWARD = "a step that is taken inside a backward pass is not watched, and is not rewound"
BAD_LOSS_ONLY = "a loss was not finite while all gradients were, so no weight was harmed by it"
NEVER_RESUMED = "the program ended before it had stepped each optimizer, so nothing was resumed"


def no_step_yet(passes: int) -> str:
    return (
        f"no optimizer has taken a step in {passes} backward passes, and --rewind needs steps: "
        "the full trace stays on"
    )


def rewinding(step: int) -> str:
    return f"the gradients of step {step} are not finite: holding it, to run it again traced"


def failed_untraced(step: int, earlier_passes: int) -> str:
    return (
        f"the program failed in step {step}, which was not traced and cannot be run again: "
        f"trace it with --from-step {earlier_passes + 1}, or with --snapshot and then --resume"
    )


def saved(file: Path, step: int, flaw: str) -> str:
    but = f", but {flaw}" if flaw else ""
    return f"the state before step {step} is in {file}{but}; --resume starts from it"


def not_saved(file: Path, error: Exception) -> str:
    return f"cannot write the snapshot {file}: {getattr(error, 'strerror', None) or error}"


def resumed_cleanly(step: int, flaw: str) -> str:
    but = f" (but {flaw})" if flaw else ""
    return f"the gradients of step {step} are finite now{but}; the run goes on from there, traced"


def resume_cut_short(step: int, played: int) -> str:
    if played <= 1:
        return f"the program ended before it had run step {step} again"
    return f"the fault of step {step} had not come back when the program ended"


def other_engine(file: Path, engine: str) -> str:
    return f"{file} belongs to another model: it was trained with {engine}"


def other_optimizers(file: Path, there: int, here: int) -> str:
    return f"{file} belongs to another model: it has {there} optimizers, and this program {here}"
