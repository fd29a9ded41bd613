"""Translates a PTX module to one C function that runs a thread until it has to wait.

Each thread has one register file and one local memory for all of the module's functions, so a
call is a jump, and a thread can wait inside one. Parameters live in the local memory.
"""

import graphlib
import math
import re
import struct
from collections import ChainMap, namedtuple

from .instructions import Instruction, elements, width

STATEMENT = re.compile(
    r"""\s*(?:
        (?P<skip> \.(?:version|target|address_size|file|loc)\b.* | \.pragma[^;]*;
                | \.section[^}]*} )
      | (?P<brace> [{}] )
      | (?P<table> [\w$]+ \s*:\s* \.branchtargets [^;]* );
      | (?P<label> [\w$]+ ) \s*:
      | (?P<header> (?:\.(?:visible|weak|extern)\s+)* \.(?:entry|func)\b [^{;]* [{;] )
      | (?P<declaration> \.[^;]* );
      | (?P<instruction> [^;\s][^;]* );
    )""",
    re.VERBOSE,
)
HEADER = re.compile(r"\.(entry|func)\s*(?:\((.*?)\))?\s*([\w$]+)\s*(?:\((.*?)\))?(.*)", re.DOTALL)
DECLARATION = re.compile(r"((?:\s*\.\w+(?:\s+\d+)?)+)\s*([^=]+)(?:=(.*))?", re.DOTALL)
INSTRUCTION = re.compile(r"(?:@(\S+)\s+)?([\w.:]+)(.*)", re.DOTALL)
OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|[^,\s][^,]*")
SPECIAL = {"%laneid": "t->index % 32", "%warpid": "t->index / 32", "WARP_SZ": "32"}
SPECIAL |= {"%dynamic_smem_size": "launch.dynamic_smem_size"}
for _i, _axis in enumerate("xyz"):
    SPECIAL[f"%tid.{_axis}"] = f"t->tid[{_i}]"
    SPECIAL |= {f"%{name}.{_axis}": f"launch.{name}[{_i}]" for name in ("ntid", "ctaid", "nctaid")}
NEW_STRETCH = "/**/"

Variable = namedtuple("Variable", "address size")
Slot = namedtuple("Slot", "name type")
Function = namedtuple("Function", "number is_kernel parameters results")


def literal_bits(text):
    return int(text[2:], 16) if text[:2].lower() in ("0f", "0d") else int(text.rstrip("U"), 0)


def literal(text, type_):
    bits = literal_bits(text) % 2**64
    if type_ == "pred":
        return f"{bits != 0:d}"
    if type_[0] != "f":
        return f"({type_}){bits:#x}ul"
    code = {"0f": "f", "0d": "d"}[text[:2].lower()]
    (value,) = struct.unpack(f">{code}", bytes.fromhex(text[2:]))
    if math.isfinite(value):
        return f"({type_})({value.hex()})"
    return f"(Register){{.u64 = {bits:#x}}}.{type_}"


class Translator:
    def __init__(self):
        self.scope, self.functions, self.kernels, self.callees = ChainMap(), {}, {}, {}
        self.sizes, self.tables = {"local": 0, "shared": 0}, bytearray()
        self.branch_tables, self.code = {}, []
        self.function = None
        self.line = self.points = self.declarations = 0
        # A register that is always set earlier in the same straight stretch of code can be a
        # C variable. Only the others take room in each thread, which keeps a block in cache.
        self.lasting, self.set_here, self.written = {}, set(), []

    def translate(self, text):
        text, position, self.line = re.sub(r"//.*|/\*.*?\*/", "", text).rstrip(), 0, 1
        while position < len(text):
            match = STATEMENT.match(text, position)
            if not match:
                raise SyntaxError(f"unreadable PTX after line {self.line}")
            kind, statement = match.lastgroup, match[match.lastgroup]
            self.line += text.count("\n", position, match.start(kind))
            try:
                getattr(self, f"_{kind}")(statement)
            except (LookupError, ValueError, TypeError, AttributeError) as error:
                problem = f"unsupported PTX at line {self.line}: {statement[:200]}"
                raise NotImplementedError(problem) from error
            self.line += text.count("\n", match.start(kind), match.end())
            position = match.end()
        graphlib.TopologicalSorter(self.callees).prepare()  # Refuses recursion.
        static_shared = -self.sizes["shared"] // 16 * -16
        return {
            "source": self.source(static_shared),
            "kernels": self.kernels,
            "tables": self.tables.hex(),
            "registers": len(self.lasting),
            "local_size": self.sizes["local"],
            "static_shared": static_shared,
        }

    def source(self, static_shared):
        stretches, most = [], 1
        for stretch in "\n".join(self.code).split(NEW_STRETCH):
            parts, brief = stretch.split("`"), {}
            parts[1::2] = [
                f"R[{self.lasting[name]}]"
                if name in self.lasting
                else f"v{brief.setdefault(name, len(brief))}"
                for name in parts[1::2]
            ]
            stretches.append("".join(parts))
            most = max(most, len(brief))
        return f"""#include "runtime.h"
            #define DYNAMIC_SHARED {static_shared}
            void run(Thread* thread) {{
                register Thread* t = thread;
                register Register* R = t->registers;
                register void* p;
                u128 total;
                Register spare, {", ".join(f"v{i}" for i in range(most))};
                dispatch: switch (t->resume) {{ {"".join(stretches)} }}
            }}"""

    def find(self, name):
        if name in self.scope:
            return self.scope[name]
        family = self.scope[name.rstrip("0123456789") + "<"]
        return Slot(f"{family.name}{name}", family.type)

    def keep(self, name):
        return self.lasting.setdefault(name, len(self.lasting))

    def read(self, operand, type_):
        """A C expression for an operand. An "address" is as wide as its register."""
        plain = "u64" if type_ == "address" else type_
        if operand[0] == "!":
            return f"!{self.read(operand[1:], type_)}"
        if operand[0] in "-0123456789":
            return literal(operand, plain)
        if operand in SPECIAL:
            return f"({plain})({SPECIAL[operand]})"
        found = self.find(operand)
        if isinstance(found, Variable):
            return f"({plain})({found.address})"
        if found.name not in self.set_here:
            self.keep(found.name)
        return f"`{found.name}`.{f'u{width(found.type)}' if type_ == 'address' else type_}"

    def write(self, operand, type_):
        if operand == "_":
            return f"spare.{type_}"
        self.written.append(self.find(operand).name)
        return f"`{self.written[-1]}`.{type_}"

    def label(self, name):
        return f"L{self.functions[self.function].number}_{name.replace('$', '_')}"

    def resume_point(self):
        self.points += 1
        self.set_here = set()
        return self.points, f"{NEW_STRETCH} case {self.points}:;"

    def call(self, name, arguments, results):
        def copy(targets, sources):
            return "".join(
                f"__builtin_memcpy(t->local + {to.address}, t->local + {of.address}, {to.size});"
                for to, of in zip(targets, sources, strict=True)
            )

        callee, (point, label) = self.functions[name], self.resume_point()
        self.callees.setdefault(self.function, set()).add(name)
        jump = f"R[{self.keep(name)}].u32 = {point}; goto F{callee.number}; {label}"
        enter = copy(callee.parameters, map(self.find, arguments))
        return enter + jump + copy(map(self.find, results), callee.results)

    def leave(self):
        if self.functions[self.function].is_kernel:
            return "t->state = EXITED; return;"
        return f"t->resume = R[{self.keep(self.function)}].u32; goto dispatch;"

    def _skip(self, _):
        pass

    def _brace(self, brace):
        self.scope = self.scope.new_child() if brace == "{" else self.scope.parents
        if len(self.scope.maps) == 1:
            self.code.append(self.leave())

    def _table(self, text):
        name, targets = re.split(r"\s*:\s*\.branchtargets", text)
        self.branch_tables[name] = elements(targets)

    def _label(self, name):
        self.set_here = set()
        self.code.append(f"{NEW_STRETCH} {self.label(name)}:;")

    def _header(self, text):
        kind, results, name, parameters, directives = HEADER.search(text).groups("")
        if text.startswith(".extern"):
            raise KeyError(name)
        self.scope = self.scope.new_child()
        self.sizes["local"] += -self.sizes["local"] % 16
        lists = [[self._declaration(d) for d in elements(ds)] for ds in (parameters, results)]
        # Callers that saw only the prototype have to agree with the body on the addresses.
        first = self.functions.setdefault(
            name, Function(len(self.functions), kind == "entry", *lists)
        )
        names = list(self.scope.maps[0])
        self.scope.update(zip(names, first.parameters + first.results, strict=True))
        if text.endswith(";"):
            self.scope = self.scope.parents
            return
        self.function, (point, label) = name, self.resume_point()
        self.code.append(f"{label} F{first.number}:;")
        if first.is_kernel:
            bounds = dict(re.findall(r"\.(maxntid|reqntid)([\d\s,]+)", directives))
            shapes = {key: [*map(int, elements(v)), 1, 1][:3] for key, v in bounds.items()}
            self.kernels[name] = {"entry": point, "parameters": first.parameters, **shapes}

    def _declaration(self, text):
        qualifiers, names, initial = DECLARATION.fullmatch(text).groups()
        space = re.search(r"\.(reg|param|local|shared|global|const)\b", qualifiers)[1]
        type_ = re.search(r"\.([bsuf]\d+|pred)\b", qualifiers)[1]
        if re.search(r"\.v\d", qualifiers):
            raise KeyError(qualifiers)
        if space == "reg":
            for name in elements(names):
                self.declarations += 1
                self.scope[re.sub(r"\d+>", "", name)] = Slot(f"{self.declarations}", type_)
            return None
        name, item = re.match(r"[\w$%]+", names)[0], width(type_) // 8
        size = item * math.prod(map(int, re.findall(r"\[(\d+)\]", names)))
        stated = re.search(r"\.align\s+(\d+)", qualifiers.partition(".ptr")[0])
        alignment = int(stated[1]) if stated else item
        if space == "shared" and ".extern" in qualifiers:
            address = "DYNAMIC_SHARED"
        elif space in ("global", "const"):
            values = [literal_bits(v) % 256**item for v in elements((initial or "").strip())]
            self.tables += bytes(-len(self.tables) % alignment)
            address = f"launch.tables + {len(self.tables)}"
            self.tables += b"".join(v.to_bytes(item, "little") for v in values).ljust(size, b"\0")
        else:
            space = "local" if space == "param" else space
            address = self.sizes[space] + -self.sizes[space] % alignment
            self.sizes[space] = address + size
        self.scope[name] = Variable(address, size)
        return self.scope[name]

    def _instruction(self, text):
        guard, opcode, operands = INSTRUCTION.fullmatch(text).groups()
        condition, self.written = guard and self.read(guard, "pred"), []
        operands = [operand.strip() for operand in OPERAND.findall(operands)]
        statement = Instruction(self, opcode, operands).to_c()
        if guard:
            statement = f"if ({condition}) {{ {statement} }}"
        else:
            self.set_here.update(self.written)
        self.code.append(statement)
