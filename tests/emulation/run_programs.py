"""Runs on the board: executes each NAME.program on NAME.in.npz, and writes NAME.out.npy or an error to NAME.txt."""

import ctypes
import mmap
import sys
from pathlib import Path

import numpy as np

import tvmnn as nn
from tvmnn.runtime import cpu
from tvmnn.runtime.program import ALIGNMENT, Program


def allocate_guarded(device, info):
    """The buffer ends at an inaccessible page, so that an out-of-bounds load or store crashes."""
    size = info.get_num_bytes()
    end = size + -size % mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + end), mmap.PAGESIZE, 0) == 0
    return device.wrap(memory[end - size : end].view(info.dtype).reshape(info.shape))


def allocate_stale_arena(size, allocate=cpu.allocate_aligned_zeros):
    """After the statuses, each value is so large that a kernel which computes with it overflows."""
    arena = allocate(size)
    arena[ALIGNMENT:] = 0x7B
    return arena


if __name__ == "__main__":
    device, cpu.allocate_aligned_zeros = cpu.CpuDevice(nn.Backend.CPU_ACC, 2), allocate_stale_arena
    for path in sorted(Path(sys.argv[1]).glob("*.program")):
        print(path.name, flush=True)
        program = Program.from_bytes(path.read_bytes())
        *inputs, y = (allocate_guarded(device, info) for info in (*program.inputs, *program.outputs))
        for buffer, array in zip(inputs, np.load(path.with_suffix(".in.npz")).values(), strict=True):
            buffer.write(array)
        try:
            device.load(program).bind([*inputs, y])()
            np.save(path.with_suffix(".out.npy"), y.read())
        except (nn.BackendUnavailableError, nn.Float16OverflowError) as error:
            path.with_suffix(".txt").write_text(str(error))
    assert "tvm" not in sys.modules
