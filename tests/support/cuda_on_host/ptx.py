"""A PTX module as C that counts what it executes."""

import re

from support.cuda_on_host.instructions import Instruction, identifier, members, value

IGNORED = re.compile(r"//.*|^\s*\.(version|target|address_size|loc|file|maxntid|minnctapersm|pragma)\b.*", re.M)
FUNCTION = r"(?:\.\w+\s+)*\.(?P<role>entry|func)\s*(?:\((?P<result>[^)]*)\))?\s*(?P<function>[\w$]+)\s*"
FUNCTION += r"(?:\((?P<parameters>[^)]*)\))?\s*(?:\.noreturn\s*)?(?P<end>[;{])"
TOKEN = re.compile(rf"\s*(?:{FUNCTION}|(?P<brace>[{{}}])|(?P<label>[\w$]+):|(?P<statement>[^;]*);)")
VARIABLE = re.compile(r"\.[usbf](\d+)\s+(?:\.\w+\s+(?:\d+\s+)?)*([\w$%]+)(?:\[(\d*)\])?\s*(?:=\s*(.*))?$", re.S)
COUNTERS = ("instructions", "fp64", "loads_and_stores")
DYNAMIC_SHARED_AT = 1 << 16


def variable(declaration):
    """Its name, the bits of an element, their number, and its initial values."""
    bits, name, length, initial = VARIABLE.search(declaration.strip()).groups()
    return name, int(bits), int(length or 1), initial


def parameter_bytes(ptx, entry):
    parameters = re.search(rf"\.entry {entry}\s*\(([^)]*)\)", ptx)[1]
    return [bits * length // 8 for _, bits, length, _ in map(variable, members(parameters))]


def static_shared_bytes(ptx):
    declared = map(variable, re.findall(r"^\s*\.shared([^;]*);", ptx, re.M))
    return sum(bits * length // 8 for _, bits, length, _ in declared)


def threads_meet(ptx):
    return bool(re.search(r"\b(bar|barrier|shfl|vote)\.", ptx))


def counted(costs):
    return "".join(f"{name} += {sum(column)};" for name, *column in zip(COUNTERS, *costs, strict=True) if any(column))


def translate(ptx):
    lines, registers = [], set()
    costs = []  # Of the instructions since the last label or jump, which are counted together.
    depth = shared_bytes = 0
    for token in TOKEN.finditer(IGNORED.sub("", ptx).strip()):
        statement = " ".join((token["statement"] or "").split())
        if token["function"]:
            lines.append(function_head(token))
            depth += token["end"] == "{"
        elif token["brace"]:
            lines.append(token["brace"])
            depth += 1 if token["brace"] == "{" else -1
        elif token["label"]:
            lines.append(f"{counted(costs)} {identifier(token['label'])}:;")
            costs.clear()
        elif statement.startswith(".reg"):
            names = register_names(statement)
            registers.update(names)
            lines.append(f"Register {', '.join(map(identifier, names))};")
        elif statement.startswith("."):
            name, bits, length, initial = variable(statement)
            if ".shared" in statement:
                offset = DYNAMIC_SHARED_AT if ".extern" in statement else shared_bytes
                lines.append(f"#define {identifier(name)} (shared_memory + {offset})")
                shared_bytes += -(bits * length // -128) * 16
            else:
                values = ", ".join(value(item, f"u{bits}", ()) for item in members(initial or "0"))
                array = f"u{bits} {identifier(name)}[{length}] __attribute__((aligned(16)))"
                lines.append(f"{array};" if depth else f"static {array} = {{{values}}};")
        elif statement.startswith("@"):
            guard, text = statement[1:].split(" ", 1)
            step = Instruction(text, registers)
            lines.append(
                f"{counted(costs)} if ({value(guard, 'pred', registers)}) {{{counted([step.cost()])} {step.as_c()}}}"
            )
            costs.clear()
        elif statement:
            step = Instruction(statement, registers)
            costs.append(step.cost())
            if step.name in ("bra", "ret", "exit"):
                lines.append(counted(costs))
                costs.clear()
            lines.append(step.as_c())
    return "\n".join(lines)


def register_names(declaration):
    names = []
    for name, count in re.findall(r"([\w%$]+)(?:<(\d+)>)?", re.sub(r"\.reg\s*\.\w+", "", declaration)):
        names += [f"{name}{i}" for i in range(int(count))] if count else [name]
    return names


def function_head(token):
    """Every parameter is a pointer to its bytes."""
    declared = members(f"{token['result'] or ''}, {token['parameters'] or ''}")
    names = [identifier(variable(declaration)[0]) for declaration in declared]
    if token["role"] == "entry":
        unpacked = " ".join(f"void *{name} = arguments[{i}];" for i, name in enumerate(names))
        return f"void entry_{token['function']}(void **arguments) {{ {unpacked}"
    body = "{ __builtin_trap(); }" if ".extern" in token[0] else token["end"]
    return f"static void {identifier(token['function'])}({', '.join(f'void *{name}' for name in names)}) {body}"
