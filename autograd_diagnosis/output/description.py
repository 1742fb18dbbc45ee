"""The description of a run, as text that fits one screen."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from autograd_diagnosis.history.description import Course, Section, TermRow
from autograd_diagnosis.history.description_text import SectionText, TermText
from autograd_diagnosis.model.run import RunSummary, TermSummary
from autograd_diagnosis.model.words import counted
from autograd_diagnosis.output.text import printable

MAX_SHOWN_SECTIONS = 4
MAX_SHOWN_TERMS = 12
_MAX_SOURCE = 44
_MAX_NAMES = 3
_MAX_CALLS = 4
_UNREACHED = "never reaches backward"
_STATES = (
    *("trained", "trained and then frozen", "frozen"),
    *("with gradients of zero", "without a gradient", "in no optimizer"),
)


def describe(sections: Collection[Section]) -> tuple[str, ...]:
    """Return the lines of a description. The line that starts a section has no indent."""
    longest = sorted(sections, key=lambda each: -each.steps)[:MAX_SHOWN_SECTIONS]
    lines = [line for each in sections if each in longest for line in _lines(in_words(each))]
    if len(sections) > len(longest):
        lines.append(f"and {counted(len(sections) - len(longest), 'more optimizer')}")
    return tuple(lines)


def term_summaries(sections: Collection[Section]) -> tuple[TermSummary, ...]:
    return tuple(
        TermSummary(
            row.path,
            row.line,
            (row.weight.low, row.weight.high) if row.weight.low <= row.weight.high else None,
            (int(row.count.low), int(row.count.high)) if row.count.length else None,
            row.source,
            section.optimizer or None,
            (_finite(row.value.first), _finite(row.value.last)) if row.value.length else None,
            row.lines,
            row.end_column,
        )
        for section in sections
        for row in section.terms.values()
        if row.is_shown
    )


def render(run: RunSummary) -> str:
    """Return a run's description, with its owner before the first line of each section."""
    owner = ", ".join(filter(None, [run.owner, "" if run.rank is None else f"rank {run.rank}"]))
    lines = (f"{owner}: {x}" if owner and not x.startswith(" ") else x for x in run.description)
    return "\n".join(map(printable, lines))


def term_in_brief(term: TermSummary) -> str:
    """Return a term's weight and course, as an editor shows them beside its line."""
    if term.weight is None:
        return _UNREACHED
    weight = " to ".join(dict.fromkeys(map(_number, term.weight)))
    values = ("not finite" if x is None else _number(x) for x in term.value or ())
    return f"\N{MULTIPLICATION SIGN} {weight}, {' → '.join(dict.fromkeys(values))}"


def with_arrows(words: str) -> str:
    return words.replace(" -> ", " → ")


def in_words(section: Section) -> SectionText:
    rows = [row for row in section.terms.values() if row.is_shown]
    # Where there are too many, those that add the least to the loss are left out.
    ranked = sorted(rows, key=lambda x: -abs(x.weight.last * x.value.last) if x.value.length else 0)
    shown = [row for row in rows if any(row is each for each in ranked[:MAX_SHOWN_TERMS])]
    left_out = len(rows) - len(shown)
    more = f"and {counted(left_out, 'smaller term')}" if left_out else ""
    facts = {name: words for name, words in _facts(section).items() if words}
    return SectionText(section.optimizer, _heading(section), list(map(_term, shown)), more, facts)


def _lines(section: SectionText) -> Iterator[str]:
    yield section.heading
    yield from (f"  {line}" for line in [*_table(section.terms), section.more] if line)
    yield from (f"  {name:<10} {words}" for name, words in section.facts.items())


def _facts(section: Section) -> dict[str, str]:
    if not section.steps:
        return {}
    return {
        "loss": _course(section.loss) if section.traced_steps < section.steps else "",
        "weights": _weights(section.weights),
        "rate": _rate(section),
        "clipping": _clipping(section),
        "modes": _modes(section),
    }


def _heading(section: Section) -> str:
    if not section.optimizer:
        return "backward passes without an optimizer"
    words = f"{counted(section.steps, 'step')} of {section.optimizer}"
    if section.passes.high > 0:
        words += (
            f", {_range(section.passes)} backward pass{'es' * (section.passes.high > 1)} a step"
        )
    elif section.passes.length:
        words += ", with no backward pass of its own"
    if section.skipped_steps:
        words += f"; the loss scaler skipped {section.skipped_steps} more"
    if section.traced_steps < section.steps:
        words += f"; terms are from the {section.traced_steps} traced"
    return words


def _term(row: TermRow) -> TermText:
    source = _shortened(row.source, _MAX_SOURCE)
    times = f" ({row.most_in_a_pass} times)" if row.most_in_a_pass > 1 else ""
    term = TermText(row.path, row.line, row.place, source + times, row.curve, list(_remarks(row)))
    if row.weight.length:
        term.weight, term.count = _range(row.weight), _range(row.count, "{:.0f}")
        term.value = _course(row.value, with_peak=False)
    return term


def _table(terms: list[TermText]) -> Iterator[str]:
    if not terms:
        return
    table = [["loss term", "weight", "elements", "value"]]
    indent = max(len(term.place) for term in terms)
    for term in terms:
        cells = [term.weight, term.count, term.value] if term.weight else [_UNREACHED]
        table.append([f"{term.place:<{indent}}  {term.source}", *cells])
    widths = [max(len(x[i]) for x in table if i < len(x) - 1) for i in range(3)]
    for cells, remarks in zip(table, [[], *(term.remarks for term in terms)], strict=True):
        yield "   ".join([*map(str.ljust, cells[:-1], widths), cells[-1]])
        yield from (f"{'':<{indent}}  - {remark}" for remark in remarks)


def _remarks(row: TermRow) -> Iterator[str]:
    origins = list(row.origins) if row.weight.length else []
    for call, weight in _weights_by_call(row).items():
        yield f"its weight is {weight} in {_shortened(call, 2 * _MAX_SOURCE)}"
    if shares := max((each.gradient_shares for each in origins), key=len, default=()):
        ends = dict.fromkeys(f"{each:.0%}" for each in (shares[0], shares[-1]))
        yield f"its share of the gradient is {' -> '.join(ends)}"
    if any(each.trains_its_target for each in origins):
        yield "its target has a graph too, so the target is also trained"
    for constant in sorted({x.added_constant for x in origins if x.added_constant})[:1]:
        yield f"{_number(constant)} is added to it, which changes no gradient"


def _weights_by_call(row: TermRow) -> dict[str, str]:
    """Tell the calls of one helper function apart, where their terms have different weights."""
    calls = [each for each in row.origins.values() if each.weight.length]
    levels = zip(*(each.stack for each in calls), strict=False)
    callers = next((level for level in levels if len(set(level)) > 1), ())
    courses: dict[str, Course] = defaultdict(Course)
    for caller, call in zip(callers, calls, strict=False):
        courses[caller].add(call.weight.low)
        courses[caller].add(call.weight.high)
    weights = {caller: _range(course) for caller, course in courses.items()}
    return weights if len(set(weights.values())) > 1 and len(weights) <= _MAX_CALLS else {}


def _weights(weights: dict[str, tuple[int, str]]) -> str:
    names = {state: [x for x in weights if weights[x][1] == state] for state in _STATES}
    patterns = {state: _patterns(names[state], weights) for state in _STATES}
    # Of the trained and the frozen weights, those that take more words to name are "the rest".
    the_rest = max(("frozen", "trained"), key=lambda state: len(patterns[state]))
    parts = []
    for state in _STATES:
        shown, more = patterns[state][:_MAX_NAMES], len(patterns[state]) - _MAX_NAMES
        others = f" and {more} more" if more > 0 else ""
        which = f" ({', '.join(shown)}{others})"
        if len(names[state]) == len(weights) or (state == the_rest and more > 0):
            which = ""
        if names[state]:
            parts.append(f"{_size(sum(weights[x][0] for x in names[state]))} {state}{which}")
        elif state == "without a gradient":
            parts.append(f"none {state}")
    return ", ".join(parts)


def _patterns(names: Sequence[str], everything: Collection[str]) -> list[str]:
    """Name some of a model's weights in few words, such as "head" and "*.lora_a"."""

    def prefixes(name: str) -> list[str]:
        parts = name.split(".")
        return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]

    mixed = {prefix for name in set(everything) - set(names) for prefix in prefixes(name)}
    whole = [next((x for x in prefixes(name) if x not in mixed), name) for name in names]
    patterns = list(dict.fromkeys(whole))
    if len(patterns) > _MAX_NAMES:
        patterns = list(dict.fromkeys(re.sub(r"^.*\.(?=[^.]*[^.\d])", "*.", x) for x in patterns))
    return patterns


def _rate(section: Section) -> str:
    courses = list(dict.fromkeys(_course(each) for each in section.rates if each.length))
    words = " and ".join(courses[:2]) + (f" and {len(courses) - 2} more" if courses[2:] else "")
    schedulers = []
    counts = section.schedulers.copy()
    counts.update(section.later_schedulers)
    for name, steps in counts.items():
        most = section.steps + section.skipped_steps + 1
        is_each_step = section.steps > 1 and section.steps - 1 <= steps <= most
        times = counted(steps, "time")
        often = "once a step" if is_each_step else f"stepped {times}"
        schedulers.append(f"{name}, {often}")
    if schedulers:
        return f"{words}, by {' and '.join(schedulers)}"
    if any(each.low < each.high for each in section.rates):
        return f"{words}, set without a scheduler"
    return words


def _clipping(section: Section) -> str:
    limits = [f"to a {'norm' if is_norm else 'value'} of {x:g}" for x, is_norm in section.clips]
    if len(limits) > _MAX_NAMES:
        limits = ["to a limit that changes"]
    words = " and ".join(limits) or "none"
    if any(is_norm for _, is_norm in section.clips):
        words += f", active in {section.clipped_steps / section.steps:.0%} of steps"
    return words


def _modes(section: Section) -> str:
    """Only dropout and norms with running statistics behave differently in eval mode."""
    parts = []
    for kind, field in (("dropout", "dropout_layers"), ("norm", "norm_layers")):
        total = max(getattr(modes, field) for modes in section.modes)
        in_eval = {modes: getattr(modes, f"{field}_in_eval") for modes in section.modes}
        steps = sum(section.modes[modes] for modes, count in in_eval.items() if count)
        layers, most = counted(total, f"{kind} layer"), max(in_eval.values())
        when = "throughout" if steps == section.steps else f"in {counted(steps, 'step')}"
        if most:
            which = f"{most} of {layers}" if most < total else layers
            parts.append(f"{which} in eval mode {when}")
        elif total:
            parts.append(f"{layers} in training mode throughout")
    return "; ".join(parts)


def _course(course: Course, with_peak: bool = True) -> str:
    """Return words such as "0 -> 3e-4 -> 2e-5"."""
    if not course.length:
        return ""
    ends = course.first, course.last
    values = list(ends)
    if with_peak and course.high > max(ends):
        values.insert(1, course.high)
    elif with_peak and course.low < min(ends):
        values.insert(1, course.low)
    return " -> ".join(number for number, _ in itertools.groupby(map(_number, values)))


def _range(course: Course, form: str = "") -> str:
    ends = (course.low, course.high) if course.low <= course.high else (course.last,)
    return " to ".join(dict.fromkeys(form.format(x) if form else _number(x) for x in ends))


def _number(value: float) -> str:
    if 0 < abs(value) < 1e-3:
        return re.sub(r"\.?0*e-0?", "e-", f"{value:.2e}")
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e6 else f"{value + 0.0:.3g}"


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _size(count: int) -> str:
    for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size:
            return f"{_number(count / size)} {unit}"
    return str(count)
