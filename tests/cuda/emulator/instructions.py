"""The C statement for each PTX instruction."""

import re

TYPE = re.compile(r"[bsu](8|16|32|64)|f(16|32|64)|pred")
DIRECTIONS = {"rn": None, "rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}
TO_WHOLE = {"rni": "nearbyint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
SPACES = {"global": "global", "const": "global", "shared": "shared"}
SPACES |= {"local": "local", "param": "local"}
WINDOWS = {"global": "0", "shared": "SHARED_WINDOW", "local": "LOCAL_WINDOW"}
HINTS = {"nc", "volatile", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "weak", "relaxed", "gpu"}

# An expression of the sources {0}, {1}..., after the types of the result and of the sources:
# t is the instruction's own, w is twice as wide, u is u32 and p is a predicate. In it, {n} is
# the width, {T} the type, {U} its unsigned twin, {W} its wide one and {f} libm's suffix.
INTEGER = {
    "add": "ttt {0} + {1}",
    "sub": "ttt {0} - {1}",
    "mul.lo": "ttt {0} * {1}",
    "mul.hi": "ttt ({W}){0} * {1} >> {n}",
    "mul.wide": "wtt ({W}){0} * {1}",
    "mad.lo": "tttt {0} * {1} + {2}",
    "mad.hi": "tttt (({W}){0} * {1} >> {n}) + {2}",
    "mad.wide": "wttw ({W}){0} * {1} + {2}",
    "div": "ttt !{1} ? -1 : {signed} && {1} == -1 ? -{0} : {0} / {1}",
    "rem": "ttt !{1} ? -1 : {signed} && {1} == -1 ? 0 : {0} % {1}",
    "abs": "tt {0} < 0 ? -{0} : {0}",
    "neg": "tt -{0}",
    "min": "ttt {0} < {1} ? {0} : {1}",
    "max": "ttt {0} > {1} ? {0} : {1}",
    "and": "ttt {0} & {1}",
    "or": "ttt {0} | {1}",
    "xor": "ttt {0} ^ {1}",
    "not": "tt ~{0}",
    "cnot": "tt !{0}",
    "shl": "ttu {1} < {n} ? {0} << {1} : 0",
    "shr": "ttu {1} < {n} ? {0} >> {1} : {0} < 0 ? -1 : 0",
    "shf.l.wrap": "tttu ((u64){1} << 32 | {0}) << ({2} & 31) >> 32",
    "shf.r.wrap": "tttu ((u64){1} << 32 | {0}) >> ({2} & 31)",
    "shf.l.clamp": "tttu ((u64){1} << 32 | {0}) << ({2} < 32 ? {2} : 32) >> 32",
    "shf.r.clamp": "tttu ((u64){1} << 32 | {0}) >> ({2} < 32 ? {2} : 32)",
    "popc": "ut __builtin_popcountl({0})",
    "clz": "ut {0} ? __builtin_clzl({0}) - 64 + {n} : {n}",
    "bfind": "ut {0} && ({0} > 0 || ~{0}) ? 63 - __builtin_clzl({0} < 0 ? ~{0} : {0}) : -1",
    "bfind.shiftamt": "ut {0} && ({0} > 0 || ~{0}) ? "
    "__builtin_clzl({0} < 0 ? ~{0} : {0}) - 64 + {n} : -1",
    "brev": "tt reverse_bits({0}, {n})",
    "bfe": "ttuu extract_field({0}, {1} & 255, {2} & 255, {n}, {signed})",
    "bfi": "tttuu insert_field({0}, {1}, {2} & 255, {3} & 255, {n})",
    "prmt": "tttt permute_bytes({0}, {1}, {2})",
    "selp": "tttp {2} ? {0} : {1}",
}
FLOAT = {
    **{name: INTEGER[name] for name in ("add", "sub", "neg", "selp")},
    "mul": "ttt {0} * {1}",
    **dict.fromkeys(("fma", "mad"), "tttt __builtin_fma{f}({0}, {1}, {2})"),
    **dict.fromkeys(("div", "div.full"), "ttt {0} / {1}"),
    "div.approx": "ttt {0} * flush_f32(1 / {1})",
    **dict.fromkeys(("rcp", "rcp.approx"), "tt 1 / {0}"),
    **dict.fromkeys(("sqrt", "sqrt.approx"), "tt __builtin_sqrt{f}({0})"),
    "rsqrt.approx": "tt 1 / sqrt({0})",
    "ex2.approx": "tt exp2{f}({0})",
    "lg2.approx": "tt log2{f}({0})",
    **{f"{name}.approx": f"tt {name}{{f}}({{0}})" for name in ("sin", "cos", "tanh")},
    "abs": "tt __builtin_fabs{f}({0})",
    "copysign": "ttt __builtin_copysign{f}({1}, {0})",
    "min": "ttt minimum({0}, {1})",
    "max": "ttt maximum({0}, {1})",
    "min.NaN": "ttt isunordered({0}, {1}) ? NAN : minimum({0}, {1})",
    "max.NaN": "ttt isunordered({0}, {1}) ? NAN : maximum({0}, {1})",
    "testp.finite": "pt !!isfinite({0})",
    "testp.infinite": "pt !!isinf({0})",
    "testp.number": "pt !isnan({0})",
    "testp.notanumber": "pt !!isnan({0})",
    "testp.normal": "pt isnormal({0}) || {0} == 0",
    "testp.subnormal": "pt fpclassify({0}) == FP_SUBNORMAL",
    "setp.ne": "ptt {0} < {1} || {0} > {1}",
    "setp.neu": "ptt {0} != {1}",
    "setp.equ": "ptt !({0} < {1} || {0} > {1})",
    "setp.num": "ptt {0} == {0} && {1} == {1}",
    "setp.nan": "ptt {0} != {0} || {1} != {1}",
}
for _name, _sign in {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    INTEGER[f"setp.{_name}"] = FLOAT[f"setp.{_name}"] = f"ptt {{0}} {_sign} {{1}}"
for _name, _sign in {"ne": "!=", "lo": "<", "ls": "<=", "hi": ">", "hs": ">="}.items():
    INTEGER[f"setp.{_name}"] = f"ptt {{0}} {_sign} {{1}}"
for _name, _opposite in {"ltu": ">=", "leu": ">", "gtu": "<=", "geu": "<"}.items():
    FLOAT[f"setp.{_name}"] = f"ptt !({{0}} {_opposite} {{1}})"
PREDICATE = {name: INTEGER[name] for name in ("and", "or", "xor")} | {"not": "tt !{0}"}
# These are worked out in 128 bits, which leaves the carry just above the result.
CARRYING = {
    "add": "(u128)({U}){0} + ({U}){1} + {carry}",
    "sub": "(u128)({U}){0} - ({U}){1} - {carry}",
    "mad.lo": "(u128)({U})({0} * {1}) + ({U}){2} + {carry}",
    "mad.hi": "(u128)({U})(({W}){0} * {1} >> {n}) + ({U}){2} + {carry}",
}
ATOMIC = {name: INTEGER[name][4:] for name in ("add", "min", "max", "and", "or", "xor")}
ATOMIC |= {"exch": "{1}", "cas": "{0} == {1} ? {2} : {0}"}
VOTES = {"ballot": "t->result", "any": "t->result != 0", "all": "t->valid"}
VOTES |= {"uni": "t->valid || !t->result"}
REDUCTIONS = {"popc": "t->result", "or": "t->result != 0", "and": "t->valid"}


def width(type_):
    return 32 if type_ == "pred" else int(type_[1:])


def elements(operand):
    return [element.strip() for element in operand.strip("{}()").split(",") if element.strip()]


def pinned(value, mode):
    """The compiler may move arithmetic past a change of rounding, but not a volatile access."""
    return f"({{ volatile __auto_type pin = {value}; pin; }})" if mode else value


def rounded(statement, mode):
    return f"fesetround({mode}); {statement} fesetround(FE_TONEAREST);" if mode else statement


class Instruction:
    """One instruction. Each modifier has to be taken by something, or it is unknown."""

    def __init__(self, translator, opcode, operands):
        self.name, *parts = opcode.split(".")
        self.types = [part.replace("b", "u") for part in parts if TYPE.fullmatch(part)]
        self.modifiers = [part for part in parts if not TYPE.fullmatch(part)]
        self.translator, self.operands = translator, operands
        self.read, self.write = translator.read, translator.write

    def to_c(self):
        statement = getattr(self, f"_{self.name}", self.arithmetic)()
        if self.modifiers:
            raise KeyError(self.modifiers)
        return statement

    def take(self, *choices):
        found = [modifier for modifier in self.modifiers if modifier in choices]
        self.modifiers = [modifier for modifier in self.modifiers if modifier not in choices]
        return found[0] if found else None

    def extend(self, operand, type_, value):
        """Loads and conversions may write to a register that is wider than their type."""
        wide = type_ if type_[0] == "f" else f"{type_[0]}64"
        return f"{self.write(operand, wide)} = {value};"

    def arithmetic(self):
        (type_,), (result, *sources) = self.types, self.operands
        n, is_float = width(type_), type_[0] == "f"
        words = {"n": n, "T": type_, "U": f"u{n}", "W": f"{type_[0]}{2 * n}"}
        words |= {"f": "f" * (n == 32), "signed": int(type_[0] == "s")}
        mode = DIRECTIONS.get(self.take(*DIRECTIONS))
        flush, saturate = self.take("ftz"), is_float and self.take("sat")
        carry_out, carry_in = self.take("cc"), self.name in ("addc", "subc", "madc")
        key = ".".join([self.name[:3] if carry_in else self.name, *self.modifiers])
        self.modifiers = []
        if carry_in or carry_out:
            values = [self.read(source, type_) for source in sources]
            total = CARRYING[key].format(*values, carry="t->carry" if carry_in else 0, **words)
            keep = f"t->carry = total >> {n} & 1;" if carry_out else ""
            return f"total = {total}; {self.write(result, type_)} = total; {keep}"
        table = FLOAT if is_float else PREDICATE if type_ == "pred" else INTEGER
        signature, template = table[key].split(" ", 1)
        types = [{"t": type_, "w": words["W"], "u": "u32", "p": "pred"}[c] for c in signature]
        values = [self.read(*pair) for pair in zip(sources, types[1:], strict=True)]
        if flush:
            values = [f"flush_{type_}({value})" for value in values]
        value = pinned(template.format(*(pinned(v, mode) for v in values), **words), mode)
        value = f"flush_{type_}({value})" if flush and types[0] == type_ else value
        value = f"saturate({value})" if saturate else value
        return rounded(f"{self.write(result, types[0])} = {value};", mode)

    def _cvt(self):
        (to, origin), (result, source) = self.types, self.operands
        mode, flush = DIRECTIONS.get(self.take(*DIRECTIONS)), self.take("ftz")
        value = pinned(self.read(source, origin), mode)
        if flush and origin == "f32":
            value = f"flush_f32({value})"
        if whole := self.take(*TO_WHOLE):
            value = f"{TO_WHOLE[whole]}({value})"
        if origin[0] == "f" and to[0] != "f":
            self.take("sat")
            nan_is_zero = origin != "f64" and width(to) < 64
            value = f"to_integer({value}, {width(to)}, {to[0] == 's':d}, {nan_is_zero:d})"
        elif self.take("sat"):
            clamp = f"to_integer({value}, {width(to)}, {to[0] == 's':d}, 0)"
            value = f"saturate({value})" if to[0] == "f" else clamp
        value = f"flush_f32({value})" if flush and to == "f32" else f"({to}){value}"
        return rounded(self.extend(result, to, pinned(value, mode)), mode)

    def _mov(self):
        (type_,), (results, sources) = self.types, map(elements, self.operands)
        if len(results) == len(sources) == 1:
            return f"{self.write(results[0], type_)} = {self.read(sources[0], type_)};"
        n = width(type_) // max(len(results), len(sources))
        if len(results) == 1:
            parts = [f"(u64){self.read(s, f'u{n}')} << {i * n}" for i, s in enumerate(sources)]
            return f"{self.write(results[0], type_)} = {' | '.join(parts)};"
        whole = self.read(*sources, type_)
        return "".join(
            f"{self.write(r, f'u{n}')} = {whole} >> {i * n};" for i, r in enumerate(results)
        )

    def _cvta(self):
        sign, window = "-" if self.take("to") else "+", WINDOWS[SPACES[self.take(*SPACES)]]
        result, source = self.operands
        return f"{self.write(result, 'u64')} = {self.read(source, 'u64')} {sign} {window};"

    def locate(self, operand, count, access):
        self.take("v2", "v4", *HINTS)
        base, _, offset = operand.strip("[]").partition("+")
        address = f"{self.read(base.strip(), 'address')} + {offset or 0}"
        size, space = count * width(self.types[0]) // 8, self.take(*SPACES)
        if space == "param" and not base.startswith("%"):
            return f"p = t->local + {address};"
        space = SPACES.get(space, "generic")
        return f"p = in_{space}({address}, {size}, {access}, {self.translator.line});"

    def _ld(self):
        (type_,), results = self.types, elements(self.operands[0])
        loads = [self.extend(r, type_, f"(({type_}*)p)[{i}]") for i, r in enumerate(results)]
        return self.locate(self.operands[1], len(results), "READ") + "".join(loads)

    _ldu = _ld

    def _st(self):
        (type_,), sources = self.types, elements(self.operands[1])
        stores = [f"(({type_}*)p)[{i}] = {self.read(s, type_)};" for i, s in enumerate(sources)]
        return self.locate(self.operands[0], len(sources), "WRITE") + "".join(stores)

    def _atom(self):
        (type_,), (result, address, *sources) = self.types, self.operands
        old, values = f"spare.{type_}", [self.read(source, type_) for source in sources]
        new = ATOMIC[self.take(*ATOMIC)].format(old, *values)
        update = f"{old} = *({type_}*)p; *({type_}*)p = {new};"
        return f"{self.locate(address, 1, 'ATOMIC')} {update} {self.write(result, type_)} = {old};"

    def _red(self):
        self.operands = ["_", *self.operands]
        return self._atom()

    def wait(self, state, **operands):
        """Hand the operands to the scheduler, and go on when it has done the collective."""
        fields = {name: self.read(operand, "u32") for name, operand in operands.items()}
        fields |= {"state": state, "line": self.translator.line}
        point, label = self.translator.resume_point()
        assignments = "".join(f"t->{name} = {value}; " for name, value in fields.items())
        return f"{assignments} t->resume = {point}; return; {label}"

    def _bar(self):
        self.take("sync", "aligned", "cta")
        if self.take("warp"):
            (mask,) = self.operands
            return self.wait("WARP_BARRIER", mask=mask)
        if self.take("red"):
            (result, _, vote), value = self.operands, REDUCTIONS[self.take(*REDUCTIONS)]
            return f"{self.wait('BARRIER', value=vote)} {self.write(result, 'u32')} = {value};"
        (_,) = self.operands  # A barrier for only some warps has a second operand.
        return self.wait("BARRIER")

    _barrier = _bar

    def _shfl(self):
        results, value, lane, clamp, mask = self.operands
        self.take("sync")
        mode = self.take("up", "down", "bfly", "idx").upper()
        statement = self.wait(mode, value=value, lane=lane, clamp=clamp, mask=mask)
        for result, field in zip(results.split("|"), ("result", "valid"), strict=False):
            statement += f"{self.write(result.strip(), 'u32')} = t->{field};"
        return statement

    def _vote(self):
        (result, vote, mask), value = self.operands, VOTES[self.take(*VOTES)]
        self.take("sync")
        return f"{self.wait('VOTE', value=vote, mask=mask)} {self.write(result, 'u32')} = {value};"

    def _bra(self):
        self.take("uni")
        return f"goto {self.translator.label(*self.operands)};"

    def _brx(self):
        self.take("idx", "uni")
        index, table = self.operands
        labels = map(self.translator.label, self.translator.branch_tables[table])
        cases = "".join(f"case {i}: goto {label};" for i, label in enumerate(labels))
        return f"switch ({self.read(index, 'u32')}) {{ {cases} }} {self._trap()}"

    def _call(self):
        self.take("uni")
        operands = self.operands if self.operands[0][0] == "(" else ["()", *self.operands]
        results, name, arguments = [*operands, "()"][:3]
        return self.translator.call(name, elements(arguments), elements(results))

    def _ret(self):
        self.take("uni")
        return self.translator.leave()

    def _exit(self):
        return "t->state = EXITED; return;"

    def _trap(self):
        return f'fault(719, {self.translator.line}, "trap");'
