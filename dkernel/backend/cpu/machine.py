"""The CPU that tiles are compiled for, and the step from LLVM's IR to its machine code."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from hashlib import sha256
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from dkernel.backend.compiling import cache_folder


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


def _object_code(text: str, target: llvm.TargetMachine) -> bytes:
    parsed = llvm.parse_assembly(text, llvm.create_context())
    parsed.data_layout = str(target.target_data)
    parsed.verify()
    # The code arrives vectorised and unrolled, so a few cheap passes are all that it needs.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(parsed, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return target.emit_object(parsed)


def _kept_on_disk(key: str, make: Callable[[], bytes]) -> bytes:
    """A file starts with the hash of the rest, so one that is partial or damaged is made again."""
    folder = cache_folder()
    if folder is None:
        return make()
    path = folder / f"{sha256(key.encode()).hexdigest()}.tile"
    with suppress(OSError):
        digest, _, code = path.read_bytes().partition(b"\n")
        if digest == sha256(code).hexdigest().encode():
            return code
    code = make()
    with suppress(OSError):
        path.write_bytes(sha256(code).hexdigest().encode() + b"\n" + code)
    return code


def assemble(module: ir.Module) -> Any:
    """Compile a module, one thread at a time. Its functions live as long as the result does."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = _cpu()
    module.triple = llvm.get_process_triple()
    target = llvm.Target.from_triple(module.triple).create_target_machine(
        cpu=name, features=features, opt=2, jit=True
    )
    text = str(module)
    key = f"{llvm.llvm_version_info} {name} {features} {text}"
    code = _kept_on_disk(key, partial(_object_code, text, target))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", llvm.create_context()), target)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine
