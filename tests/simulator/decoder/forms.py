"""Every form of instruction that the interpreter knows. Any other is an error if it runs.

A form's operands are patterns over one letter for each operand:

    r register            u uniform register    i immediate or label    c constant
    p predicate           q uniform predicate   a address               b convergence barrier
    s special register    V any of r, u, i, c   R either r or u         P either p or q
"""

from dataclasses import dataclass
from enum import Enum


class Unit(Enum):
    """What an instruction runs on. `driver/core.h` gives each unit its latency."""

    INTEGER = "i"
    FLOAT = "f"
    DOUBLE = "d"
    SPECIAL_FUNCTION = "s"
    BRANCH = "b"
    UNIFORM = "u"
    MEMORY = "m"
    FENCE = "F"
    BARRIER = "B"
    EXIT = "E"


@dataclass(frozen=True)
class Form:
    # A pattern for the name and its modifiers, in which a dot is only a dot.
    spelling: str
    written: str
    read: str
    unit: Unit = Unit.INTEGER
    # The interpreter's name for it, if that is another.
    opcode: str = ""
    # What its sources may carry: `-`, `~`, and `|` for an absolute value.
    signs: str = ""
    # A pattern for the suffixes that they may carry.
    suffixes: str = ""


WIDTH = "(.[US]8|.[US]16|.64|.128)?"
# Hints on eviction and prefetching change no result, and the timing model has no use for them.
EVICTION = "(.EF|.EL|.EU|.LU|.NA)?"
PREFETCH = "(.LTC(64|128|256)B)?"
SCOPE = "(.STRONG.(CTA|SM|GPU|SYS))?"
ATOMIC = "(.(ADD|MIN|MAX|AND|OR|XOR|EXCH)(.S32|.64|.S64)?|.INC|.DEC)"
GLOBAL_ATOMIC = f"({ATOMIC}|.ADD.F32.FTZ.RN|.ADD.F64.RN)"
JOIN = ".(AND|OR|XOR)"
INTEGER_COMPARISON = f".(EQ|NE|LT|LE|GT|GE)(.U32)?{JOIN}"
FLOAT_COMPARISON = f".((EQ|NE|LT|LE|GT|GE)U?|NUM|NAN)(.FTZ)?{JOIN}"
ROUNDING = "(.RM|.RP|.RZ)?"
TO_INTEGRAL = "(.FLOOR|.CEIL|.TRUNC)?"
INTEGER_TYPE = "(.[US](8|16|32|64))?"
HALVES = "H0_H0|H1_H1"

# Each of these also has a uniform form, whose name starts with U.
MIRRORED = [
    Form("MOV", "R", "V"),
    Form("LDC(.[US]8|.[US]16|.64)?", "R", "c", opcode="MOV"),
    Form("SEL", "R", "VVP"),
    Form("IADD3", "RP?P?", "VVV", signs="-"),
    Form("IADD3.X", "RP?P?", "VVVPP", signs="~"),
    # MOV, IADD and SHL only remark on the operands.
    Form("IMAD(.MOV|.IADD|.SHL)?(.U32)?", "R", "VVV", signs="-"),
    Form("IMAD(.U32)?.X", "R", "VVVP", signs="~"),
    Form("IMAD(.WIDE|.HI)(.U32)?", "RP?", "VV[ruc]", signs="-"),
    Form("IMAD(.WIDE|.HI)(.U32)?.X", "RP?", "VV[ruc]P", signs="~"),
    Form("LEA(.HI.SX32)?", "RP?", "VVi", signs="-"),
    Form("LEA(.X|.HI.X.SX32)", "RP?", "VViP", signs="~"),
    Form("LEA.HI", "RP?", "VVVi", signs="-"),
    Form("LEA.HI.X", "RP?", "VVViP", signs="~"),
    Form(f"ISETP{INTEGER_COMPARISON}", "PP", "VVP"),
    Form(f"ISETP{INTEGER_COMPARISON}.EX", "PP", "VVPP"),
    Form("LOP3.LUT(.PAND)?", "P?R", "VVViP"),
    Form("PLOP3.LUT", "PP", "[pqruc]{3}ii", suffixes="SIGN"),
    Form("SHF.[LR](.W)?.[US](32|64)(.HI)?", "R", "VVV"),
    Form("SGXT(.W)?(.U32)?", "R", "VV"),
    Form("BMSK(.W)?", "R", "VV"),
    Form("POPC", "R", "V", signs="~"),
    Form("FLO(.U32)?(.SH)?", "R", "V", signs="~"),
    Form("BREV", "R", "V"),
    Form("PRMT(.F4E|.B4E|.RC8|.ECL|.ECR|.RC16)?", "R", "VVV"),
]

INTEGERS = [
    Form("S2R", "r", "s"),
    Form("S2UR", "u", "s", Unit.UNIFORM, "S2R"),
    Form("CS2R(.32)?", "r", "s", opcode="S2R"),
    Form("CS2R(.32)?", "r", "r", opcode="MOV"),
    Form("IABS", "r", "V"),
    Form("IMNMX(.U32)?", "r", "VVP"),
    Form("VABSDIFF(.U32)?", "r", "VVV"),
    Form("IDP(.4A.[US]8|.2A.(LO|HI).[US]16).[US]8", "r", "VVV"),
    Form("I2I.[US](8|16).S32.SAT", "r", "V"),
    Form("P2R(.B[123])?", "r", "Vi"),
    Form("UP2UR(.B[123])?", "u", "Vi", Unit.UNIFORM, "P2R"),
    Form("R2P", "", "Vi", suffixes="B[123]"),
    Form("UR2UP", "", "Vi", Unit.UNIFORM, "R2P", suffixes="B[123]"),
    Form("QSPC.E.[GSL]", "pr", "a"),
]

FLOATS = [
    Form(f"FADD(.FTZ)?{ROUNDING}(.SAT)?", "r", "VV", Unit.FLOAT, signs="-|"),
    Form(f"FMUL(.FTZ)?(.[MD][248])?{ROUNDING}(.SAT)?", "r", "VV", Unit.FLOAT, signs="-|"),
    Form(f"FFMA(.FTZ)?{ROUNDING}(.SAT)?", "r", "VVV", Unit.FLOAT, signs="-|"),
    Form("FMNMX(.FTZ)?(.NAN)?", "r", "VVP", Unit.FLOAT, signs="-|"),
    Form("FSEL(.FTZ)?", "r", "VVP", Unit.FLOAT, signs="-|"),
    Form(f"FSET.BF{FLOAT_COMPARISON}", "r", "VVP", Unit.FLOAT, signs="-|"),
    Form(f"FSETP{FLOAT_COMPARISON}", "pp", "VVP", Unit.FLOAT, signs="-|"),
    Form("FCHK", "p", "VV", Unit.FLOAT, signs="-|"),
    Form(
        "MUFU.((RCP|RSQ)(64H)?|SQRT|EX2|LG2|SIN|COS|TANH)",
        "r",
        "V",
        Unit.SPECIAL_FUNCTION,
        signs="-|",
    ),
    Form(f"(DADD|DMUL){ROUNDING}", "r", "VV", Unit.DOUBLE, signs="-|"),
    Form(f"DFMA{ROUNDING}", "r", "VVV", Unit.DOUBLE, signs="-|"),
    Form(f"DSETP{FLOAT_COMPARISON}", "pp", "VVP", Unit.DOUBLE, signs="-|"),
    Form("HADD2(.F32)?|HMUL2", "r", "VV", Unit.FLOAT, signs="-|", suffixes=HALVES),
    Form("HFMA2(.MMA)?", "r", "VVV", Unit.FLOAT, signs="-|", suffixes=HALVES),
    Form("F2FP.PACK_AB", "r", "VV", signs="-|"),
    Form(f"F2F(.FTZ)?(.F(16|32|64)){{2}}{ROUNDING}", "r", "V", signs="-|"),
    Form(f"FRND(.FTZ|.F16|.F64)?{TO_INTEGRAL}", "r", "V", signs="-|"),
    Form(f"F2I(.FTZ)?{INTEGER_TYPE}(.F16|.F64)?{TO_INTEGRAL}(.NTZ)?", "r", "V", signs="-|"),
    Form(f"I2F(.F16|.F64)?{INTEGER_TYPE}{ROUNDING}", "r", "V", suffixes="B[123]|H1"),
]

COLLECTIVES = [
    Form("VOTE.(ALL|ANY|EQ)", "r?p", "P"),
    Form("VOTEU.(ALL|ANY|EQ)", "u?q", "P", Unit.UNIFORM, "VOTE"),
    Form("MATCH.ANY(.U64)?", "r", "r"),
    Form("MATCH.ALL(.U64)?", "pr", "r"),
    Form("REDUX(.OR|.XOR|.SUM|.MIN|.MAX)?(.S32)?", "u", "r", Unit.UNIFORM),
    Form("SHFL.(IDX|UP|DOWN|BFLY)", "pr", "rVV"),
    Form("R2UR", "p?u", "r", Unit.UNIFORM),
    Form("B2R.RESULT", "rp?", ""),
]

# The letter after LD, ST or ATOM names the space. With none, the address is generic.
ACCESSES = [
    Form(f"LDG?.E{EVICTION}{PREFETCH}{WIDTH}(.CONSTANT)?{SCOPE}", "r", "a", Unit.MEMORY, "LD"),
    Form(f"(LDS|LDL{EVICTION}){WIDTH}", "r", "a", Unit.MEMORY, "LD"),
    Form(f"STG?.E{EVICTION}{WIDTH}{SCOPE}", "", "ar", Unit.MEMORY, "ST"),
    Form(f"(STS|STL{EVICTION}){WIDTH}", "", "ar", Unit.MEMORY, "ST"),
    Form(f"ATOMG?.E{GLOBAL_ATOMIC}{SCOPE}", "pr", "ar", Unit.MEMORY, "ATOM"),
    Form(f"ATOMG?.E.(CAS|CAST.SPIN)(.64)?{SCOPE}", "pr", "arr", Unit.MEMORY, "ATOM"),
    Form(f"RED.E{GLOBAL_ATOMIC}{SCOPE}", "", "ar", Unit.MEMORY, "ATOM"),
    Form(f"ATOMS{ATOMIC}", "r", "ar", Unit.MEMORY, "ATOM"),
    Form("ATOMS.(CAS|CAST|CAST.SPIN)(.64)?", "r", "arr", Unit.MEMORY, "ATOM"),
    Form("ATOMS.POPC.INC.32", "r", "a", Unit.MEMORY, "ATOM"),
]

CONTROL = [
    Form("BRA", "", "P?i", Unit.BRANCH),
    Form("BRA.(DIV|CONV)", "", "ui", Unit.BRANCH, signs="~"),
    Form("BRX", "", "ri", Unit.BRANCH),
    Form("CALL.REL.NOINC", "", "[rp]?i", Unit.BRANCH),
    Form("RET.REL.NODEC", "", "ri", Unit.BRANCH),
    Form("EXIT", "", "p?", Unit.EXIT),
    Form("BPT.TRAP", "", "i", Unit.BRANCH),
    Form("BSSY", "", "bi", Unit.BRANCH),
    Form("BSYNC", "", "b", Unit.BRANCH),
    Form("BREAK", "", "p?b", Unit.BRANCH),
    Form("BMOV.32(.CLEAR)?", "[rb]", "b", Unit.BRANCH),
    Form("BMOV.32", "b", "V", Unit.BRANCH),
    Form("WARPSYNC(.EXCLUSIVE)?", "", "V", Unit.BRANCH, signs="~"),
    Form("YIELD", "", "", Unit.BRANCH),
    Form("NANOSLEEP", "", "V", Unit.BRANCH),
    Form("BAR.SYNC(.DEFER_BLOCKING)?", "", "[ri]{1,2}", Unit.BARRIER),
    Form("BAR.ARV", "", "[ri]{2}", Unit.BARRIER),
    Form("BAR.RED.(AND|OR|POPC)(.DEFER_BLOCKING)?", "", "[ri]{1,2}p", Unit.BARRIER),
    Form("MEMBAR.(SC|ALL).(CTA|SM|GPU|VC|SYS)", "", "", Unit.FENCE),
    Form("CCTL.IVALL", "", ""),
    # These wait for errors or for registers, which the scoreboard covers.
    Form("NOP|ERRBAR", "", "", opcode="NOP"),
    Form("DEPBAR.LE", "", "ii", opcode="NOP"),
]

FORMS = [
    *MIRRORED,
    *(
        Form(f"U{f.spelling}", f.written, f.read, Unit.UNIFORM, f.opcode, f.signs, f.suffixes)
        for f in MIRRORED
    ),
    *INTEGERS,
    *FLOATS,
    *COLLECTIVES,
    *ACCESSES,
    *CONTROL,
]
