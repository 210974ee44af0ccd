"""One PTX instruction as C. Those that CuPy's kernels and ours use are here; any other raises."""

import re

SPECIAL = {
    f"%{name}.{axis}": f"{name}[{i}]" for name in ("tid", "ntid", "ctaid", "nctaid") for i, axis in enumerate("xyz")
}
SPECIAL |= {"%laneid": "laneid", "WARP_SZ": "32"}
TYPE = re.compile(r"[usbf](8|16|32|64)|pred")
ROUNDING_MODES = {"rm": 0x400, "rp": 0x800, "rz": 0xC00}
TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
RELATIONS |= {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}

# In these, {1}, {2} and {3} are the sources, {t} the type, {n} its bits, and {f} the suffix of C's float functions.
STATEMENTS = {"ret": "return;", "exit": "return;", "trap": "__builtin_trap();", "membar": "", "fence": ""}
OF_FLOATS = {
    "add": "{1} + {2}",
    "sub": "{1} - {2}",
    "mul": "{1} * {2}",
    "div": "{1} / {2}",
    "fma": "__builtin_fma{f}({1}, {2}, {3})",
    "mad": "__builtin_fma{f}({1}, {2}, {3})",
    "min": "__builtin_fmin{f}({1}, {2})",
    "max": "__builtin_fmax{f}({1}, {2})",
    "copysign": "__builtin_copysign{f}({2}, {1})",
    "neg": "-{1}",
    "abs": "__builtin_fabs{f}({1})",
    "rcp": "1 / {1}",
    "sqrt": "__builtin_sqrt{f}({1})",
    "rsqrt": "1 / __builtin_sqrt({1})",
    "ex2": "__builtin_exp2({1})",
    "lg2": "__builtin_log2({1})",
    "sin": "__builtin_sin({1})",
    "cos": "__builtin_cos({1})",
}
OF_INTEGERS = {
    "add": "{1} + {2}",
    "sub": "{1} - {2}",
    "and": "{1} & {2}",
    "or": "{1} | {2}",
    "xor": "{1} ^ {2}",
    "div": "{2} ? {1} / {2} : -1",
    "rem": "{2} ? {1} % {2} : -1",
    "min": "{1} < {2} ? {1} : {2}",
    "max": "{1} > {2} ? {1} : {2}",
    "neg": "-{1}",
    "not": "~{1}",
    "abs": "{1} < 0 ? -{1} : {1}",
    "shl": "(u32){2} >= {n} ? 0 : (u64){1} << (u32){2}",
    "shr": "(u32){2} >= {n} ? -({1} < 0) : {1} >> (u32){2}",
    "clz": "{1} ? __builtin_clzl({1}) - (64 - {n}) : {n}",
    "popc": "__builtin_popcountl({1})",
    "bfe": "({t})({1} << ({n} - (u8){2} - (u8){3})) >> ({n} - (u8){3})",
    "bfi": "{2} ^ (({2} ^ {1} << (u8){3}) & ((1UL << (u8){4}) - 1) << (u8){3})",
    "prmt": "permute((u64){2} << 32 | {1}, {3})",
}
ATOMIC = {
    "add": "old + {2}",
    "exch": "{2}",
    "max": "old > {2} ? old : {2}",
    "min": "old < {2} ? old : {2}",
    "or": "old | {2}",
    "and": "old & {2}",
    "xor": "old ^ {2}",
    "cas": "old == {2} ? {3} : old",
}


def identifier(name):
    return "_" + re.sub(r"\W", "_", name)


def members(operand):
    return [member.strip() for member in operand.strip("{}()").split(",") if member.strip()]


def value(operand, kind, registers):
    """A register, a constant, or the address of a variable."""
    if operand[0] == "!":
        return f"!{value(operand[1:], kind, registers)}"
    if operand in registers:
        return f"{identifier(operand)}.{kind}"
    if re.match(r"0[fd][0-9A-F]{8}", operand):
        return f"(Register){{0x{operand[2:]}}}.{kind}"
    if re.match(r"-?\d", operand):
        return f"(({kind}){operand.rstrip('U')}UL)"
    return f"(({kind}){SPECIAL.get(operand) or '(u64)' + identifier(operand)})"


class Instruction:
    def __init__(self, text, registers):
        self.text, self.registers = text, registers
        opcode, _, operands = text.partition(" ")
        self.name, *self.modifiers = opcode.split(".")
        self.operands = [found.strip() for found in re.findall(r"\{[^}]*\}|\([^)]*\)|[^,\s][^,]*", operands)]
        self.kinds = [modifier for modifier in self.modifiers if TYPE.fullmatch(modifier)]
        self.kind = self.kinds[-1] if self.kinds else "pred"
        self.bits = 1 if self.kind == "pred" else int(self.kind[1:])

    def cost(self):
        """Instructions, FP64 operations, and global loads and stores. Moves are free, as most are in machine code."""
        if self.name in ("mov", "cvta") or (self.name == "ld" and "param" in self.modifiers):
            return 0, 0, 0
        arithmetic = self.name not in ("ld", "st", "selp", "neg", "abs")
        return 1, "f64" in self.kinds and arithmetic, self.name in ("ld", "st") and "global" in self.modifiers

    def as_c(self):
        if self.name in STATEMENTS:
            return STATEMENTS[self.name]
        if "cc" in self.modifiers or self.name in ("addc", "subc", "madc"):
            return self._with_carry()
        formulas = OF_FLOATS if self.kind[0] == "f" else OF_INTEGERS
        if self.name in formulas:
            return self._rounded(self._put(self._filled(formulas[self.name])))
        if not hasattr(self, f"_{self.name}"):
            raise NotImplementedError(self.text)
        return getattr(self, f"_{self.name}")()

    def _flushed(self, expression, kind):
        return f"flush({expression})" if kind == "f32" and "ftz" in self.modifiers else expression

    def _get(self, position, kind=None):
        kind = kind or self.kind
        return self._flushed(value(self.operands[position], kind, self.registers), kind)

    def _put(self, expression, kind=None, register=None):
        kind, register = kind or self.kind, identifier(register or self.operands[0])
        if kind == "pred":
            return f"{register}.pred = ({expression}) & 1;"
        if kind[0] == "f":
            return f"{register}.{kind} = {self._flushed(expression, kind)};"
        return f"{register}.u64 = ({kind})({expression});"  # The register may be wider than the type.

    def _filled(self, formula):
        sources = [self._get(position) for position in range(1, len(self.operands))]
        return formula.format(None, *sources, t=self.kind, n=self.bits, f="f" * (self.kind == "f32"))

    def _rounded(self, statement):
        modes = [ROUNDING_MODES[modifier] for modifier in self.modifiers if modifier in ROUNDING_MODES]
        return f"fesetround({modes[0]}); {statement} fesetround(0);" if modes else statement

    def _address(self, position):
        base, _, offset = self.operands[position][1:-1].partition("+")
        return f"({value(base.strip(), 'u64', self.registers)} + {offset or 0}L)"

    def _pointer(self, position, kind, count, watcher):
        address = self._address(position)
        if "global" in self.modifiers and self.operands[position][1] == "%":
            address = f"{watcher}({address}, {count * self.bits // 8})"
        return f"{kind} *at = ({kind} *){address};"

    def _ld(self):
        kind, targets = self.kind if self.kind[0] == "s" else f"u{self.bits}", members(self.operands[0])
        loads = (self._put(f"at[{i}]", kind, target) for i, target in enumerate(targets) if target != "_")
        return f"{{{self._pointer(1, kind, len(targets), 'loaded_from')} {' '.join(loads)}}}"

    def _st(self):
        kind, sources = f"u{self.bits}", members(self.operands[1])
        stores = (f"at[{i}] = {value(source, kind, self.registers)};" for i, source in enumerate(sources))
        return f"{{{self._pointer(0, kind, len(sources), 'stored_to')} {' '.join(stores)}}}"

    def _mov(self):
        targets, sources = members(self.operands[0]), members(self.operands[1])
        whole = "pred" if self.kind == "pred" else f"u{self.bits}"
        if len(targets) == len(sources):
            return self._put(self._get(1, whole), whole)
        width = self.bits // max(len(targets), len(sources))
        if len(sources) > 1:
            parts = (
                f"(u64){value(part, f'u{width}', self.registers)} << {width * i}" for i, part in enumerate(sources)
            )
            return self._put(" | ".join(parts), whole)
        parts = (self._put(f"all >> {width * i}", f"u{width}", part) for i, part in enumerate(targets) if part != "_")
        return f"{{u64 all = {self._get(1, whole)}; {' '.join(parts)}}}"

    _cvta = _mov

    def _bra(self):
        return f"goto {identifier(self.operands[0])};"

    def _call(self):
        function = next(operand for operand in self.operands if operand[0] != "(")
        passed = [identifier(name) for operand in self.operands if operand[0] == "(" for name in members(operand)]
        return f"{identifier(function)}({', '.join(passed)});"

    def _bar(self):
        return f"warp_barrier({self._get(0, 'u32')});" if "warp" in self.modifiers else "block_barrier();"

    _barrier = _bar

    def _selp(self):
        bits = f"u{self.bits}"
        return self._put(f"{self._get(3, 'pred')} ? {self._get(1, bits)} : {self._get(2, bits)}", bits)

    def _comparison(self):
        if len(self.operands) != 3 or "|" in self.operands[0]:
            raise NotImplementedError(self.text)
        relation, unordered = self.modifiers[0], "({1} != {1} || {2} != {2})"
        if relation in ("nan", "num"):
            return self._filled(unordered if relation == "nan" else "!" + unordered)
        if relation == "ne" and self.kind[0] == "f":
            return self._filled("({1} < {2} || {1} > {2})")
        holds = f"{{1}} {RELATIONS[relation[:2]]} {{2}}"
        return self._filled(f"({unordered} || {holds})" if relation.endswith("u") else f"({holds})")

    def _setp(self):
        return self._put(self._comparison(), "pred")

    def _set(self):
        return self._put(f"{self._comparison()} ? {1 if self.kinds[0][0] == 'f' else -1} : 0", self.kinds[0])

    def _testp(self):
        test = {"finite": "isfinite", "infinite": "isinf", "notanumber": "isnan"}[self.modifiers[0]]
        return self._put(f"__builtin_{test}({self._get(1)}) != 0", "pred")

    def _cvt(self):
        target, x = self.kinds[0], self._get(1)
        for modifier in TO_WHOLE.keys() & self.modifiers:
            x = f"__builtin_{TO_WHOLE[modifier]}({x})"
        if self.kind[0] == "f" and target[0] != "f":
            limit = 2 ** (int(target[1:]) - (target[0] == "s"))
            lowest = -limit if target[0] == "s" else 0
            clamped = f"x != x ? 0 : x >= {limit}.0 ? {limit - 1}UL : (u64)({target})__builtin_fmax(x, {lowest}.0)"
            return f"{{f64 x = {x}; {self._put(clamped, target)}}}"
        if "sat" in self.modifiers:
            x = f"__builtin_fmin(__builtin_fmax({x}, 0), 1)"
        return self._rounded(self._put(x, target))

    def _product(self):
        product = f"({self.kind[0]}{2 * self.bits}){self._get(1)} * {self._get(2)}"
        return f"({product} >> {self.bits})" if "hi" in self.modifiers else f"({product})"

    def _mul(self):
        kind = f"{self.kind[0]}{2 * self.bits}" if "wide" in self.modifiers else self.kind
        return self._put(self._product() + (f" + {self._get(3, kind)}" if self.name == "mad" else ""), kind)

    _mad = _mul

    def _with_carry(self):
        unsigned, sign = f"u{self.bits}", "-" if self.name.startswith("sub") else "+"
        first = self._product() if self.name.startswith("mad") else self._get(1)
        total = f"(u128)({unsigned}){first} {sign} {self._get(-1, unsigned)}"
        if self.name.endswith("c"):
            total += f" {sign} carry"
        carries = f"carry = total >> {self.bits} & 1;" if "cc" in self.modifiers else ""
        return f"{{u128 total = {total}; {self._put('total')} {carries}}}"

    def _shf(self):
        places = "({3} & 31)" if "wrap" in self.modifiers else "({3} > 32 ? 32 : {3})"
        shift = f"<< {places} >> 32" if "l" in self.modifiers else f">> {places}"
        return self._put(self._filled(f"((u64){{2}} << 32 | {{1}}) {shift}"))

    def _shfl(self):
        target, _, in_range = self.operands[0].partition("|")
        mode = self.modifiers[1]
        source = {"up": "lane - b", "down": "lane + b", "bfly": "lane ^ b", "idx": "lane & mask | b & ~mask"}[mode]
        return (
            f"{{int lane = laneid, b = {self._get(2)} & 31, mask = {self._get(3)} >> 8 & 31, from = {source};"
            f"int valid = from {'>=' if mode == 'up' else '<='} (int)(lane & mask | {self._get(3)} & 31 & ~mask);"
            + self._put(f"shuffle({self._get(1)}, valid ? from : lane, {self._get(4)})", register=target)
            + (self._put("valid", "pred", in_range) if in_range else "")
            + "}"
        )

    def _vote(self):
        vote = f"{self._get(1, 'pred')}, {self._get(2, 'u32')}"
        votes = {"any": f"ballot({vote}) != 0", "all": f"ballot(!{vote}) == 0", "ballot": f"ballot({vote})"}
        return self._put(votes[self.modifiers[1]])

    def _atom(self):
        sources = [self._get(position) for position in range(2, len(self.operands))]
        new = ATOMIC[self.modifiers[-2]].format(None, None, *sources)
        result = "" if self.operands[0] == "_" else self._put("old")
        return f"{{{self._pointer(1, self.kind, 1, 'loaded_from')} {self.kind} old = *at; *at = {new}; {result}}}"

    def _red(self):
        self.operands.insert(0, "_")
        return self._atom()
