"""The CPU that tiles are compiled for, and the step from LLVM's IR to its machine code."""

import os
from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Machine:
    """What the shape of a tile follows from."""

    vector_bytes: int
    registers: int
    #: Whether one instruction multiplies pairs of 16-bit integers and adds each pair.
    pair_products: bool = False
    #: Whether one multiplies four bytes by four others, and adds them to a 32-bit sum (VNNI).
    byte_products: bool = False


def _cpu() -> tuple[str, str]:
    """The name and features of the CPU, which numba's variables override for all of dkernel."""
    name = os.environ.get("NUMBA_CPU_NAME")
    features = "" if name else llvm.get_host_cpu_features().flatten()
    return name or llvm.get_host_cpu_name(), os.environ.get("NUMBA_CPU_FEATURES", features)


@cache
def host() -> Machine:
    features = _cpu()[1].split(",")
    if "+avx512bw" in features:
        return Machine(64, 32, pair_products=True, byte_products="+avx512vnni" in features)
    if "+avx2" in features:
        return Machine(32, 16, pair_products=True, byte_products="+avxvnni" in features)
    on_arm = llvm.get_process_triple().startswith(("aarch64", "arm64"))
    return Machine(16, 32 if on_arm else 16)


def _target() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = _cpu()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=name, features=features, opt=2, jit=True
    )


def description() -> str:
    """All that machine code depends on, besides its instructions."""
    return f"{llvm.llvm_version_info} {llvm.get_process_triple()} {_cpu()}"


def object_code(instructions: str) -> bytes:
    """Compile a module's text, one thread at a time."""
    target = _target()
    parsed = llvm.parse_assembly(instructions, llvm.create_context())
    parsed.triple = llvm.get_process_triple()
    parsed.data_layout = str(target.target_data)
    parsed.verify()
    # The code arrives vectorised and unrolled, so a few cheap passes are all that it needs.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(parsed, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return target.emit_object(parsed)


def load(code: bytes) -> Any:
    """An engine that gives the addresses of the code's functions, which live as long as it does."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", llvm.create_context()), _target())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine
