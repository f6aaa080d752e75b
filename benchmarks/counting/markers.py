"""Adds plugin commands to a program, so that its trace is divided by launch and by core.

The tasks of a parallel loop then run one after another, each on its own simulated core. Real threads would not do: on
a host with fewer idle cores, the calling thread runs the tasks that the workers have not started.
"""

import functools

import msgspec
import tvm

from benchmarks.counting.guest import GETPPID, MAGIC, Command
from tvmnn.codegen.object_file import extract_object_code
from tvmnn.compiler.cpu import add_entry_function
from tvmnn.runtime.program import Kernel, Launch, Program
from tvmnn.runtime.workers import INIT_THREAD_POOL
from tvmnn.support.files import create_anonymous_file, get_descriptor_path

_MARKER = "mark_launch"


def insert_markers(program: Program) -> Program:
    """In the trace, `program.launches[n]` has the launch index n + 1."""
    platform = program.platform
    kernels = {
        kernel.name: msgspec.structs.replace(kernel, threaded=False)
        for kernel in program.kernels
        if kernel.name != INIT_THREAD_POOL and not kernel.name.startswith("launch_group_")
    }
    kernels[_MARKER] = _compile_marker(platform.target.triple, platform.threads)
    indices = {name: index for index, name in enumerate(kernels)}
    launches = [marker := Launch(indices[_MARKER], [], "")]
    for launch in program.launches:
        launches += [msgspec.structs.replace(launch, kernel=indices[program.kernels[launch.kernel].name]), marker]
    marked_program = msgspec.structs.replace(program, kernels=list(kernels.values()), launches=launches)
    return add_entry_function(marked_program, platform.target)


def _emit_command(command: Command, argument: str = "0") -> str:
    return f"call i64 (i64, ...) @syscall(i64 {GETPPID}, i64 {MAGIC}, i64 {command.value}, i64 {argument})"


@functools.cache
def _compile_marker(triple: str, task_count: int) -> Kernel:
    source = f"""
target triple = "{triple}"
@__TVMBackendParallelLaunch = weak global ptr null
declare i64 @syscall(i64, ...)

define i32 @__tvm_ffi_{_MARKER}(ptr %module, ptr %arguments, i32 %count, ptr %result) {{
  store ptr @run_tasks, ptr @__TVMBackendParallelLaunch
  {_emit_command(Command.NEXT_LAUNCH)}
  ret i32 0
}}

define internal i32 @run_tasks(ptr %body, ptr %closure, i32 %unused) {{
entry:
  %group = alloca {{ ptr, i32 }}
  store {{ ptr, i32 }} {{ ptr null, i32 {task_count} }}, ptr %group
  {_emit_command(Command.BARRIER)}
  br label %task
task:
  %remaining = phi i32 [ {task_count}, %entry ], [ %index, %task ]
  %index = sub i32 %remaining, 1
  %core = zext i32 %index to i64
  {_emit_command(Command.SELECT_CORE, "%core")}
  call i32 %body(i32 %index, ptr %group, ptr %closure)
  %is_last = icmp eq i32 %index, 0
  br i1 %is_last, label %end, label %task
end:
  {_emit_command(Command.BARRIER)}
  ret i32 0
}}
"""
    with create_anonymous_file() as file:
        file.write(source.encode())
        file.seek(0)
        module = tvm.get_global_func("ffi.Module.load_from_file.ll")(get_descriptor_path(file), "ll")
        return Kernel(_MARKER, extract_object_code(module))
