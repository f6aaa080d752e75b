"""The files under /proc and /sys that describe an Arm processor. Without them, programs would read the host's."""

from typing import cast

from tvmnn.hardware.records import find_target
from tvmnn.hardware.target import CpuTarget

_ARMV8_0 = "fp asimd evtstrm aes pmull sha1 sha2 crc32 cpuid"
_ARMV8_2 = f"{_ARMV8_0} atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp"

#: For each qemu CPU model: the closest target record, the MIDR register, and the Linux feature names.
MODELS = {
    "cortex-a53": ("cortex-a53", 0x410FD034, _ARMV8_0),
    "cortex-a72": ("cortex-a72", 0x410FD083, _ARMV8_0),
    "cortex-a76": ("cortex-a76", 0x414FD0B1, _ARMV8_2),
    "max": ("aarch64", 0x000F0510, f"{_ARMV8_2} i8mm"),
}


def generate_kernel_files(cpu: str, cores: int) -> dict[str, str]:
    target_name, midr, features = MODELS[cpu]
    target = cast(CpuTarget, find_target(target_name))
    description = {
        "Features": features,
        "CPU implementer": f"{midr >> 24:#04x}",
        "CPU architecture": "8",
        "CPU variant": f"{midr >> 20 & 0xF:#x}",
        "CPU part": f"{midr >> 4 & 0xFFF:#05x}",
        "CPU revision": str(midr & 0xF),
    }
    cpuinfo_entry = "".join(f"{name}\t: {value}\n" for name, value in description.items())
    core_files = {"regs/identification/midr_el1": f"{midr:#018x}", "cpu_capacity": "1024"}
    sizes = {"Data": target.l1_cache, "Instruction": target.instruction_cache, "Unified": target.l2_cache}
    for index, (cache_type, size) in enumerate(sizes.items()):
        attributes = {"level": "2" if cache_type == "Unified" else "1", "type": cache_type, "size": f"{size >> 10}K"}
        core_files |= {f"cache/index{index}/{name}": value for name, value in attributes.items()}
    system_files = dict.fromkeys(("online", "possible", "present"), f"0-{cores - 1}")
    system_files |= {f"cpu{core}/{name}": value for core in range(cores) for name, value in core_files.items()}
    return {
        "proc/cpuinfo": "".join(f"processor\t: {core}\n{cpuinfo_entry}\n" for core in range(cores)),
        **{f"sys/devices/system/cpu/{name}": f"{value}\n" for name, value in system_files.items()},
    }
