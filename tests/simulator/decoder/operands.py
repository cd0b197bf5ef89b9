"""Parses operands. `sass/instruction.h` says what the fields mean."""

import re
from dataclasses import astuple, dataclass, replace

RZ, URZ, PT = 255, 63, 7
# For each prefix of a register's name: its kind, and the number that Z or T stands for.
REGISTERS = {
    "R": ("r", RZ),
    "SR": ("r", RZ),
    "UR": ("u", URZ),
    "P": ("p", PT),
    "UP": ("q", PT),
    "B": ("b", 0),
}
# The offsets in constant bank 0 that `sass/launch.cc` fills. Parameters come last.
DRIVER_CONSTANTS = (range(0x30), range(0x50, 0x58), range(0x10C, 0x110), range(0x114, 0x120))
FIRST_PARAMETER = 0x160

HEX = r"-?0x[0-9a-f]+"
FLOAT = r"[-+]?(\d[\d.]*(e[-+]\d+)?|INF|[QS]NAN)"


class UnknownError(Exception):
    """The text is no form that the interpreter knows."""


@dataclass(frozen=True)
class Operand:
    kind: str
    sign: str = "+"
    is_absolute: bool = False
    suffix: str = ""
    number: int = RZ
    scale: int = 1
    uniform: int = URZ
    bank: int = 0
    value: int = 0

    @property
    def is_predicate(self) -> bool:
        return self.kind in "pq"

    def encode(self) -> str:
        fields = astuple(replace(self, suffix=self.suffix or "-"))
        return " ".join(str(int(f) if isinstance(f, bool) else f) for f in fields)


def parse(text: str, labels: dict[str, int], immediate: int) -> Operand:
    """A float is printed without all its bits, so it is taken from `immediate`."""
    if label := re.fullmatch(r"`\((.*)\)", text):
        if label[1] not in labels:
            raise UnknownError
        return Operand("i", value=labels[label[1]])
    if re.fullmatch(HEX, text):
        return Operand("i", value=int(text, 16) & 0xFFFFFFFF)
    if re.fullmatch(FLOAT, text):
        return Operand("i", value=immediate)
    if text[0] in "-~!":
        return replace(parse(text[1:], labels, immediate), sign=text[0])
    if absolute := re.fullmatch(r"\|(.*)\|(.*)", text):
        return replace(parse(absolute[1] + absolute[2], labels, immediate), is_absolute=True)
    if scoreboard := re.fullmatch(r"SB(\d)", text):
        return Operand("i", value=int(scoreboard[1]))
    if text.startswith("SR_"):
        return Operand("s", suffix=text.removeprefix("SR_"))
    if register := re.fullmatch(r"(U?R|SR|U?P|B)(\d+|Z|T)(?:\.(\w+))?", text):
        kind, last = REGISTERS[register[1]]
        number = int(register[2]) if register[2].isdigit() else last
        return Operand(kind, number=number, suffix=register[3] or "")
    if constant := re.fullmatch(rf"c\[({HEX})\]\[(.*)\](?:\.(\w+))?", text):
        return _constant(int(constant[1], 16), constant[2], constant[3] or "")
    if address := re.fullmatch(r"\[(.*)\]", text):
        return _sum(address[1])
    raise UnknownError


def _constant(bank: int, place: str, suffix: str) -> Operand:
    operand = replace(_sum(place), kind="c", bank=bank, suffix=suffix)
    is_fixed = operand.number == RZ and operand.uniform == URZ
    is_filled = any(operand.value in offsets for offsets in DRIVER_CONSTANTS)
    if bank == 0 and is_fixed and operand.value < FIRST_PARAMETER and not is_filled:
        raise UnknownError
    return operand


def _sum(text: str) -> Operand:
    """What stands in brackets, such as `R2.X4+UR4+0x10`."""
    operand = Operand("a")
    for term in text.split("+"):
        if base := re.fullmatch(r"R(\d+)(?:\.64|\.(U32)|\.X(\d+))?", term):
            number, scale = int(base[1]), int(base[3] or 1)
            operand = replace(operand, number=number, suffix=base[2] or "", scale=scale)
        elif uniform := re.fullmatch(r"UR(\d+)", term):
            operand = replace(operand, uniform=int(uniform[1]))
        elif re.fullmatch(HEX, term):
            operand = replace(operand, value=int(term, 16))
        elif not re.fullmatch(r"RZ(\.\w+)?|URZ", term):
            raise UnknownError
    return operand
