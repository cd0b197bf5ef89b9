"""Matches an instruction with its form, and works out the registers that it depends on."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from . import operands
from .forms import FORMS, Form, Unit
from .operands import PT, RZ, URZ, Operand, UnknownError

# The scoreboard has one numbering for all kinds of register. Ordinary ones must come first, from 1.
FIRST_SLOT = {"r": 1, "p": 300, "u": 400, "q": 500}
NO_REGISTER = {"r": RZ, "p": PT, "u": URZ, "q": PT}
SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "S64": 8, "F64": 8, "WIDE": 8, "128": 16}
ALWAYS = Operand("p", number=PT)
UNKNOWN = Form("", "", "", Unit.BRANCH, "UNKNOWN")


@dataclass(frozen=True)
class Instruction:
    name: str
    modifiers: list[str]
    form: Form
    guard: Operand
    written: list[Operand]
    sources: list[Operand]

    @property
    def opcode(self) -> str:
        return self.form.opcode or self.name.removeprefix("U")

    @property
    def space(self) -> str:
        """The letter of `sass::Space`."""
        if self.form.unit != Unit.MEMORY:
            return "-"
        return "G" if self.name == "RED" else self.name.removeprefix(self.opcode) or "*"

    def sizes(self) -> tuple[int, int]:
        """The bytes of its result or access, and of each source."""
        types = [m for m in self.modifiers if re.fullmatch(r"[FUS]\d+", m)]
        floats = 8 if "F64" in types else 4
        integers = 8 if "U64" in types or "S64" in types else 4
        if self.form.unit == Unit.DOUBLE:
            return 8, 8
        match self.name:
            case "FRND":
                return floats, floats
            case "CS2R":
                return 4 if self.modifiers else 8, 4
            case "F2F":
                return 8 if types[0] == "F64" else 4, 8 if types[1] == "F64" else 4
            case "F2I":
                return integers, floats
            case "I2F":
                return floats, integers
            case "MATCH":
                return 4, integers
        if self.opcode in ("MOV", "IMAD", "LD", "ST", "ATOM"):
            size = next((SIZES[m] for m in self.modifiers if m in SIZES), 4)
            return size, size
        return 4, 4


def decode(text: str, labels: dict[str, int], immediate: int) -> Instruction:
    # DEPBAR may list further scoreboards in braces.
    words = re.sub(r"\{[\d,]+\}", "", text).replace(",", " ").split()
    guard = operands.parse(words.pop(0)[1:], labels, 0) if words[0][0] == "@" else ALWAYS
    spelling, *texts = (word for word in words if word not in ("PR", "UPR"))
    name, *modifiers = spelling.split(".")
    parsed = [operands.parse(text, labels, immediate) for text in texts]
    if name in ("HADD2", "HMUL2", "HFMA2"):
        # One immediate is printed as its two halves.
        halves = [at for at, operand in enumerate(parsed) if operand.kind == "i"]
        parsed = [operand for at, operand in enumerate(parsed) if at not in halves[1:]]
    kinds = "".join(operand.kind for operand in parsed)
    for form in _forms_of(spelling):
        if match := re.fullmatch(_expand(f"({form.written}){form.read}"), kinds):
            written, sources = parsed[: match.end(1)], parsed[match.end(1) :]
            if all(_is_allowed(form, o) for o in sources) and all(map(_is_plain, written)):
                return Instruction(name, modifiers, form, guard, written, sources)
    raise UnknownError


def encode(text: str, labels: dict[str, int], immediate: int) -> str:
    """The line that `sass/instruction.cc` reads.

    An unknown instruction fails only if it runs, since a kernel may never reach it.
    """
    try:
        i = decode(text, labels, immediate)
    except UnknownError:
        i = Instruction("", [], UNKNOWN, ALWAYS, [], [])
    written, read = _dependencies(i)
    fields = [
        f"{i.opcode} {i.form.unit.value} {i.space} {i.sizes()[0]}",
        _counted(i.modifiers),
        i.guard.encode(),
        _counted(o.encode() for o in i.written if not o.is_predicate),
        _counted(o.encode() for o in i.written if o.is_predicate),
        _counted(o.encode() for o in i.sources),
        _counted(map(str, dict.fromkeys(written))),
        _counted(map(str, dict.fromkeys(read))),
        text,
    ]
    return " ".join(fields)


@cache
def _forms_of(spelling: str) -> list[Form]:
    return [form for form in FORMS if re.fullmatch(form.spelling.replace(".", r"\."), spelling)]


def _expand(pattern: str) -> str:
    return pattern.replace("V", "[ruic]").replace("R", "[ru]").replace("P", "[pq]")


def _is_plain(operand: Operand) -> bool:
    return operand.sign == "+" and not operand.is_absolute and not operand.suffix


def _is_allowed(form: Form, operand: Operand) -> bool:
    if operand.is_predicate:
        return operand.sign in "+!" and not operand.suffix
    has_own_suffix = operand.kind in "as" or not operand.suffix
    return (
        operand.sign in "+" + form.signs
        and (not operand.is_absolute or "|" in form.signs)
        and (has_own_suffix or re.fullmatch(form.suffixes, operand.suffix) is not None)
    )


def _counted(items: Iterable[str]) -> str:
    listed = list(items)
    return " ".join([str(len(listed)), *listed])


def _slots(kind: str, number: int, size: int) -> list[int]:
    if kind not in FIRST_SLOT or number == NO_REGISTER[kind]:
        return []
    words = 1 if kind in "pq" else (size + 3) // 4
    return [FIRST_SLOT[kind] + number + word for word in range(words)]


def _dependencies(i: Instruction) -> tuple[list[int], list[int]]:
    """The scoreboard's numbers for the registers that are written, and for those that are read."""
    result_size, source_size = i.sizes()
    written = [slot for o in i.written for slot in _slots(o.kind, o.number, result_size)]
    read = _slots(i.guard.kind, i.guard.number, 1)
    for at, o in enumerate(i.sources):
        if o.kind in "ac":
            size = 8 if i.space in "G*" or i.name == "QSPC" else 4
            read += _slots("r", o.number, 4 if o.suffix else size) + _slots("u", o.uniform, size)
        else:
            # The factors of a wide product are single words.
            read += _slots(o.kind, o.number, 4 if i.opcode == "IMAD" and at < 2 else source_size)
    if i.opcode in ("P2R", "R2P"):
        first = FIRST_SLOT["q" if i.form.unit == Unit.UNIFORM else "p"]
        chosen = [first + n for n in range(PT) if i.sources[1].value >> n & 1]
        (written if i.opcode == "R2P" else read).extend(chosen)
    return written, read
