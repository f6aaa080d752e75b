"""The LLVM IR of the functions behind multi-register loads. TIR has no type for the structure that ld1 returns."""

VECTOR = "<16 x i8>"


def define_group_load(count: int) -> tuple[str, str]:
    """The name and the source of a function that loads `count` registers with one ld1, as one vector of bytes."""
    name, fields, result = f"load_{count}_registers", "{" + ", ".join([VECTOR] * count) + "}", f"<{16 * count} x i8>"
    lines = [
        f"define linkonce_odr {result} @{name}(i64 %address) alwaysinline {{",
        "%pointer = inttoptr i64 %address to ptr",
        f"%fields = call {fields} @llvm.aarch64.neon.ld1x{count}(ptr %pointer)",
    ]
    group = "poison"
    for index in range(count):
        operands = f"{result} {group}, {VECTOR} %field{index}, i64 {16 * index}"
        group = f"%group{index}"
        lines.append(f"%field{index} = extractvalue {fields} %fields, {index}")
        lines.append(f"{group} = call {result} @llvm.vector.insert({operands})")
    return name, "\n".join([*lines, f"ret {result} {group}", "}\n"])


def define_opaque_address(count: int) -> tuple[str, str]:
    """The name and the source of a function that returns an address, which LLVM believes to depend on `count` vectors.

    The assembly statement is empty, so it emits no instruction.
    """
    name, parameters = f"hide_address_{count}", ", ".join(["i64 %address", *(f"{VECTOR} %v{i}" for i in range(count))])
    lines = [
        f"define linkonce_odr i64 @{name}({parameters}) alwaysinline {{",
        f'%hidden = call i64 asm "", "=r,0{",w" * count}"({parameters}) nounwind willreturn memory(none)',
    ]
    return name, "\n".join([*lines, "ret i64 %hidden", "}\n"])
