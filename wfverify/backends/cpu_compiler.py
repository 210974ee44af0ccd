"""Numba's compiler, changed to mark `simd_range` loops for LLVM, and to do less work for a function's callees."""

from typing import Any

from llvmlite import ir
from numba import prange, types
from numba.core import analysis, codegen, compiler, lowering, registry, typed_passes
from numba.core.compiler_machinery import register_pass

# Unaided, LLVM takes one register of values at a time, and the processor mostly waits on each long chain of operations.
VECTOR = 16
LOOP_HINTS = {"vectorize.width": VECTOR, "interleave.count": 1, "unroll.count": 1}


class _Distinct(ir.MDValue):
    """Metadata that is equal to no other, which llvmlite does not offer."""

    __hash__, __eq__ = object.__hash__, object.__eq__

    def __init__(self, module: Any) -> None:
        super().__init__(module, [], str(len(module.metadata)))

    def descr(self, buf: list[str]) -> None:
        buf.append("distinct ")
        super().descr(buf)


class _Lower(lowering.Lower):
    """Tells LLVM that the passes of each `prange` loop are independent, and to take VECTOR of them at a time.

    LLVM then also reorders the loop's sums, and may print a remark if it cannot vectorise the loop.
    """

    def lower_function_body(self) -> Any:
        self._emitted: dict[Any, list[Any]] = {}
        entry, source = super().lower_function_body(), self.func_ir.get_definition
        for loop in analysis.compute_cfg_from_blocks(self.blocks).loops().values():
            for step in self.blocks[loop.header].find_exprs("iternext"):
                iterated = source(source(step.value).value)
                if getattr(iterated, "op", None) == "call" and source(iterated.func).value is prange:
                    self._mark(loop)
        return entry

    def lower_block(self, block: Any) -> None:
        first, known = self.builder.block, len(self.function.blocks)
        super().lower_block(block)
        self._emitted[block] = [first, *self.function.blocks[known:]]

    def _mark(self, loop: Any) -> None:
        accesses, identity = _Distinct(self.module), _Distinct(self.module)
        hints = {name: ir.IntType(32)(value) for name, value in LOOP_HINTS.items()} | {"parallel_accesses": accesses}
        identity.operands = (identity, *(self.module.add_metadata([f"llvm.loop.{k}", v]) for k, v in hints.items()))
        for block in (block for label in loop.body for block in self._emitted[self.blocks[label]]):
            for instruction in block.instructions:
                if isinstance(instruction, ir.LoadInstr | ir.StoreInstr | ir.CallInstr):
                    instruction.set_metadata("llvm.access.group", accesses)
            if self.blkmap[loop.header] in block.terminator.operands:
                block.terminator.set_metadata("llvm.loop", identity)


class _LinkOnly(codegen.JITCodeLibrary):
    """Numba would optimise and assemble each function on its own, and then again inside each of its callers."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "wfverify_lowering"
    lowering_class = _Lower

    def run_pass(self, state: Any) -> bool:
        if not state.flags.no_cpython_wrapper:
            return bool(super().run_pass(state))
        state.flags.no_compile = True
        state.library = _LinkOnly(state.targetctx.codegen(), state.func_id.func_qualname)
        super().run_pass(state)
        # Callers look a function up by its `cfunc`. That is never called, so a built-in method of a new object serves.
        state.cr = state.cr._replace(cfunc=object().__sizeof__)
        state.targetctx.insert_user_function(state.cr.cfunc, state.cr.fndesc, [state.library])
        return True


class Compiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [(_Lowering if p is typed_passes.NativeLowering else p, name) for p, name in pipeline.passes]
        pipeline.finalize()
        return [pipeline]


class Callee(registry.CPUDispatcher):
    """A function that only compiled code calls. Numba would compile it anew for each constant argument."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)
