"""From a module of LLVM code to a function in memory, for the CPU that Numba compiles for.

Numba's own way takes three times as long, and never frees what it has compiled.
"""

from typing import Any, NamedTuple

from llvmlite import binding as llvm
from numba.core.registry import cpu_target


class MachineCode(NamedTuple):
    address: int
    owner: Any  # the address is good for as long as this lives


def compiled(function: Any, optimise: bool) -> MachineCode:
    """To `optimise` doubles the time that compiling takes, and makes the code a tenth faster."""
    triple, cpu, features = cpu_target.target_context.codegen().magic_tuple()
    target = llvm.Target.from_triple(triple)
    machine = target.create_target_machine(cpu, features, opt=3 if optimise else 1, jit=True)
    function.module.triple, function.module.data_layout = triple, str(machine.target_data)
    module = llvm.parse_assembly(str(function.module))
    if optimise:
        passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
        passes.getModulePassManager().run(module, passes)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return MachineCode(engine.get_function_address(function.name), engine)
