"""Tests the interpreter against the `cpu` backend, which works on PTX and shares no code with it.

One kernel applies many PTX instructions to edge values and random ones, and stores every result.
"""

import random
from collections.abc import Iterator
from pathlib import Path

from .cases import Case
from .runs import Run, Runner

BLOCKS, THREADS = 2, 64
EDGES = [0, 1, 2, 31, 32, 33, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**63 - 1, 2**63, 2**64 - 1]

# A snippet reads the operands a, b and c, and writes x or the predicate %p. Each has a register of
# 32 bits (%a), of 64 (%A) and of each kind of float (%fa, %fA). %n and %m are below 64. The
# thread's own cell in a space is at %global or %shared, and at %generic_global and so on.
PROLOGUE = """.version 8.0
.target sm_80
.address_size 64
.global .u32 variable[2] = {11, 12};
.global .u32 lock;
.const .u32 table[4] = {21, 22, 23, 24};
.visible .entry instructions(.param .u64 inputs, .param .u64 results, .param .u64 cells) {
.shared .align 16 .b8 shared_cells[1024];
.local .align 16 .b8 local_cells[32];
.reg .pred %p, %q;
.reg .b16 %h, %g;
.reg .b32 %a, %b, %c, %x, %y, %n, %m, %fa, %fb, %fc, %thread, %shared;
.reg .b64 %A, %B, %C, %X, %Y, %fA, %fB, %fC, %at, %out, %global, %local, %zero;
.reg .b64 %generic_global, %generic_shared, %generic_local;
mov.u32 %x, %tid.x; mov.u32 %y, %ctaid.x; mad.lo.u32 %thread, %y, 64, %x;
ld.param.u64 %at, [inputs]; cvta.to.global.u64 %at, %at; mad.wide.u32 %at, %thread, 24, %at;
ld.global.u64 %A, [%at]; ld.global.u64 %B, [%at+8]; ld.global.u64 %C, [%at+16];
cvt.u32.u64 %a, %A; cvt.u32.u64 %b, %B; cvt.u32.u64 %c, %C;
and.b32 %n, %b, 63; and.b32 %m, %c, 63;
cvt.rn.f32.s32 %fa, %a; cvt.rn.f32.s32 %fb, %b; cvt.rn.f32.s32 %fc, %c;
mul.rn.f32 %fa, %fa, 0f3727C5AC; add.rn.f32 %fb, %fb, 0f3F000000;
cvt.rn.f64.s64 %fA, %A; cvt.rn.f64.s32 %fB, %b; cvt.rn.f64.s64 %fC, %C;
mul.rn.f64 %fA, %fA, 0d3DDB7CDFD9D7BDBB; add.rn.f64 %fB, %fB, 0d3FE0000000000000;
ld.param.u64 %out, [results]; cvta.to.global.u64 %out, %out; mad.wide.u32 %out, %thread, 8, %out;
ld.param.u64 %at, [cells]; cvta.to.global.u64 %at, %at; mad.wide.u32 %global, %thread, 16, %at;
mov.u32 %shared, shared_cells; mad.lo.u32 %shared, %x, 16, %shared;
// A zero that ptxas cannot see keeps these addresses generic, and the local cell in memory.
ld.global.u64 %zero, [%global];
mov.u64 %local, local_cells; add.u64 %local, %local, %zero;
cvta.global.u64 %generic_global, %global; xor.b64 %generic_global, %generic_global, %zero;
cvt.u64.u32 %at, %shared; cvta.shared.u64 %at, %at; xor.b64 %generic_shared, %at, %zero;
cvta.local.u64 %generic_local, %local; xor.b64 %generic_local, %generic_local, %zero;
"""


def _registers(kind: str, names: str) -> str:
    """Such as `%X, %fA` for f64 and `xa`."""
    cased = names.upper() if kind.endswith("64") else names
    return ", ".join(f"%f{n}" if kind[0] == "f" and n not in "xX" else f"%{n}" for n in cased)


def _integers() -> Iterator[str]:
    for kind in "u32", "s32", "u64", "s64":
        x, a, b, c = (_registers(kind, name) for name in "xabc")
        bits = f"b{kind[1:]}"
        for name in "add", "sub", "mul.lo", "mul.hi", "min", "max":
            yield f"{name}.{kind} {x}, {a}, {b};"
        for name in "mad.lo", "mad.hi", "sad":
            yield f"{name}.{kind} {x}, {a}, {b}, {c};"
        for name in "div", "rem":
            divisor = f"shr.{kind} {x}, {b}, %m; and.{bits} {x}, {x}, -4; or.{bits} {x}, {x}, 2;"
            yield f"{divisor} {name}.{kind} {x}, {a}, {x};"
            yield f"{name}.{kind} {x}, {a}, 1000;"
        for how in "eq", "ne", "lt", "le", "gt", "ge":
            yield f"setp.{how}.{kind} %p, {a}, {b};"
        yield f"setp.lt.u32 %q, %n, %m; setp.gt.xor.{kind} %p, {a}, {b}, %q;"
        yield f"shr.{kind} {x}, {a}, %n;"
        yield f"bfe.{kind} {x}, {a}, %n, %m;"
        yield f"bfind.{kind} %x, {a};"
        yield f"bfind.shiftamt.{kind} %x, {a};"
        for name in "add", "sub":
            yield f"shl.{bits} {x}, {a}, 5; {name}.{kind} {x}, {b}, {x};"
            yield f"shr.{kind} {x}, {a}, 5; {name}.{kind} {x}, {b}, {x};"
        yield f"sub.{kind} {x}, {a}, {b}; sub.{kind} {x}, {x}, {c};"
        if kind[0] == "u":
            yield from (f"{name}.{bits} %x, {a};" for name in ("popc", "clz"))
            yield f"brev.{bits} {x}, {a};"
            yield f"shl.{bits} {x}, {a}, %n;"
            yield f"bfi.{bits} {x}, {a}, {c}, %n, %m;"
        else:
            yield from (f"{name}.{kind} {x}, {a};" for name in ("abs", "neg"))
    for kind in "u32", "s32":
        yield f"mad.wide.{kind} %X, %a, %b, %C;"
        yield f"mul.wide.{kind} %X, %a, 8; sub.u64 %X, %C, %X;"
        yield f"dp4a.{kind}.s32 %x, %a, %b, %c;"
        yield f"dp2a.hi.{kind}.u32 %x, %a, %b, %c;"
        yield from (f"szext.{mode}.{kind} %x, %a, %n;" for mode in ("wrap", "clamp"))
    for mode in "wrap", "clamp":
        yield f"bmsk.{mode}.b32 %x, %n, %m;"
        yield from (f"shf.{side}.{mode}.b32 %x, %a, %c, %n;" for side in "lr")
    for mode in "", ".f4e", ".b4e", ".rc8", ".ecl", ".ecr", ".rc16":
        yield f"prmt.b32{mode} %x, %a, %b, %c;"
    yield from (f"cvt.sat.{kind}.s32 %x, %a;" for kind in ("u8", "s8", "u16", "s16"))
    yield "lop3.b32 %x, %a, %b, %c, 0x6A;"
    yield "add.cc.u32 %y, %a, %b; addc.u32 %x, %c, %a;"
    yield from (f"mov.u32 %x, %lanemask_{how};" for how in ("eq", "lt", "le", "gt", "ge"))


def _floats() -> Iterator[str]:
    for kind in "f32", "f64":
        x, a, b, c = (_registers(kind, name) for name in "xabc")
        for rounding in "rn", "rz", "rm", "rp":
            yield from (f"{name}.{rounding}.{kind} {x}, {a}, {b};" for name in ("add", "mul"))
            yield f"fma.{rounding}.{kind} {x}, {a}, {b}, {c};"
            yield f"cvt.{rounding}.{kind}.u64 {x}, %A;"
            yield f"cvt.{rounding}i.{kind}.{kind} {x}, {a};"
            yield f"cvt.{rounding}i.s32.{kind} %x, {a};"
            yield f"cvt.{rounding}i.u64.{kind} %X, {a};"
        yield f"div.rn.{kind} {x}, {a}, {b};"
        yield f"abs.{kind} {x}, {a}; sqrt.rn.{kind} {x}, {x};"
        yield from (f"setp.{how}.{kind} %p, {a}, {b};" for how in ("lt", "geu", "ne", "num"))
    yield from (f"{name}.f32 %x, %fa, %fb;" for name in ("min", "max", "add.sat"))
    yield "set.lt.f32.f32 %y, %fa, %fb; add.f32 %x, %y, %fa;"
    yield "setp.lt.u32 %q, %n, %m; selp.f32 %y, %fa, 0f40490FDB, %q; add.f32 %x, %y, %fb;"
    yield "cvt.rn.f32.f64 %x, %fA;"
    yield "cvt.f64.f32 %X, %fa;"
    yield "cvt.rn.f32.s8 %x, %a;"
    yield "cvt.rn.f16.f32 %h, %fa; mov.b16 %g, 0x3555; mul.f16 %h, %h, %g; cvt.f32.f16 %x, %h;"


def _collectives() -> Iterator[str]:
    condition = "setp.lt.u32 %q, %n, 62;"
    for how in "all", "any", "uni":
        yield f"{condition} vote.sync.{how}.pred %p, %q, -1;"
    yield f"{condition} vote.sync.ballot.b32 %x, !%q, -1;"
    yield from (f"match.any.sync.{kind};" for kind in ("b32 %x, %a, -1", "b64 %x, %A, -1"))
    yield from (f"match.all.sync.b32 %x|%q, {value}, -1;" for value in ("%a", "%y"))
    for how in (
        "add.u32",
        "min.u32",
        "max.u32",
        "min.s32",
        "max.s32",
        "and.b32",
        "or.b32",
        "xor.b32",
    ):
        yield f"redux.sync.{how} %x, %a, -1;"
    for how, clamp in ("up", 0x1800), ("down", 0x181F), ("bfly", 31), ("idx", 0x101F):
        yield f"shfl.sync.{how}.b32 %x, %a, %n, {clamp}, -1;"
    yield f"{condition} vote.sync.ballot.b32 %y, %q, -1; @%q redux.sync.add.u32 %x, %a, %y;"
    for barrier in "0", "1, 64":
        yield f"{condition} bar.red.popc.u32 %x, {barrier}, %q;"
        yield from (f"{condition} bar.red.{how}.pred %p, {barrier}, %q;" for how in ("and", "or"))
    yield "cvt.u32.u64 %y, %zero; add.u32 %x, %y, 64; bar.red.popc.u32 %x, %y, %x, !%p;"
    yield "mov.u32 %y, %tid.x; setp.lt.u32 %q, %y, 32; @%q bar.arrive 2, 64; @!%q bar.sync 2, 64;"
    # Three lanes of one warp take turns at a lock.
    yield (
        "{ setp.ge.u32 %q, %thread, 3; @%q bra done;"
        " retry: nanosleep.u32 20; atom.acquire.gpu.global.cas.b32 %y, [lock], 0, 1;"
        " setp.ne.u32 %q, %y, 0; @%q bra retry; fence.sc.gpu; mov.b32 %x, %a;"
        " atom.release.gpu.global.exch.b32 %y, [lock], 0; done: }"
    )
    yield (
        "{ rem.u32 %y, %a, 3; cases: .branchtargets zero, one, two; brx.idx %y, cases;"
        " zero: add.u32 %x, %x, %b; one: xor.b32 %x, %x, %c; two: }"
    )


def _accesses() -> Iterator[str]:
    places = [(f".{space}", f"[%{space}]") for space in ("global", "shared", "local")]
    places += [("", f"[%generic_{space}]") for space in ("global", "shared", "local")]
    # A store that may alias an earlier one keeps ptxas from dropping the load that follows.
    aside = "st.u8 [%generic_local+17], %c;"
    for space, at in places:
        fill = f"st{space}.v2.u64 {at}, {{%A, %B}};"
        for kind in "u8", "s8", "u16", "s16", "u32":
            yield f"{fill} {aside} ld{space}.{kind} %x, {at};"
        yield f"{fill} st{space}.u16 {at}, %c; {aside} ld{space}.u64 %X, {at};"
        if "local" in at:
            continue
        atomics = "add.u32 add.u64 add.f32 add.f64 inc.u32 dec.u32 min.u32 max.s32 min.s64 max.u64"
        for how in f"{atomics} and.b32 or.b64 xor.b32 exch.b32 exch.b64 cas.b32 cas.b64".split():
            kind = how[-3:]
            x, a, b, c = (_registers(kind, name) for name in "xabc")
            start, given = f"st{space}.{kind} {at}, {a};", f"{b}, {c}" if "cas" in how else b
            yield f"{start} atom{space}.{how} {x}, {at}, {given};"
            yield f"{start} atom{space}.{how} {x}, {at}, {given}; ld{space}.{kind} {x}, {at};"
    for space in "global", "shared", "local":
        yield from (f"isspacep.{space} %p, {at[1:-1]};" for _, at in places[3:])
    yield "ld.global.u32 %x, [variable+4];"
    yield "and.b64 %Y, %A, 12; mov.u64 %at, table; add.u64 %at, %at, %Y; ld.const.u32 %x, [%at];"


def _case(snippets: list[str]) -> Case:
    threads, body = BLOCKS * THREADS, []
    for number, snippet in enumerate(snippets):
        body += [
            "mov.b32 %x, 0; mov.b32 %y, 0; mov.b64 %X, 0; setp.ne.b32 %p, 0, 0;",
            snippet,
            "selp.b32 %x, 1, %x, %p; cvt.u64.u32 %Y, %x; or.b64 %X, %X, %Y;",
            f"st.global.u64 [%out+{number * threads * 8}], %X;",
        ]
    chance = random.Random(0)
    values = [
        chance.choice([chance.getrandbits(64), chance.choice(EDGES)]) for _ in range(3 * threads)
    ]
    signed = [value - 2**64 if value >= 2**63 else value for value in values]
    launch = (
        f'ptx = "kernel.ptx"\ngrid = {BLOCKS}\nblock = {THREADS}\nargs = [\n'
        f'{{ buffer = "i64", values = {signed} }},\n'
        f'{{ buffer = "u64", len = {len(snippets) * threads} }},\n'
        f'{{ buffer = "u64", len = {2 * threads} }},\n]\n'
    )
    return Case("instructions", PROLOGUE + "\n".join([*body, "ret;", "}", ""]), launch)


def _differences(snippets: list[str], simulated: Run, reference: Run) -> Iterator[str]:
    found, expected = (
        memoryview(run.buffers()["1.bin"]).cast("Q") for run in (simulated, reference)
    )
    threads = BLOCKS * THREADS
    for number, snippet in enumerate(snippets):
        places = range(number * threads, (number + 1) * threads)
        if wrong := [at for at in places if found[at] != expected[at]]:
            at, thread = wrong[0], wrong[0] % threads
            yield f"`{snippet}` gives {found[at]:#x} in thread {thread}, not {expected[at]:#x}"


def run(runner: Runner, folder: Path) -> list[str]:
    """Prints a summary, and gives the mistakes."""
    snippets = [*_integers(), *_floats(), *_collectives(), *_accesses()]
    case = _case(snippets)
    reference = runner.reference(case, folder / "cpu")
    if reference.report["verdict"] != "clean":
        return [f"the verdict on the cpu backend is {reference.report['verdict']}"]
    mistakes = list(_differences(snippets, runner.original(case, reference), reference))
    print(f"instructions: {len(snippets) - len(mistakes)} of {len(snippets)} agree with cpu")
    return mistakes
