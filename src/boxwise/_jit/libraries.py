"""How much LLVM works on compiled code. Numba would optimise it, and make machine code, at each level of calls."""

from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba.core.codegen import JITCodeLibrary


class KernelLibrary(JITCodeLibrary):
    """A kernel's code. It is only tidied before its steps are linked in, and then optimised as a whole."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_refprune_pass()
        passes.run(module, self._codegen._pass_builder())


class StepLibrary(KernelLibrary):
    """A step's code, which is left for its kernels to optimise."""

    def add_ir_module(self, module: Any) -> None:
        # An image's loops are too short to gain from LLVM's vectoriser or its partial unrolling, which treble the code.
        hints = ["llvm.loop.unroll.runtime.disable"], ["llvm.loop.isvectorized", ir.IntType(32)(1)]
        operands = [module.add_metadata(hint) for hint in hints]
        loops = ir.MDValue(module, [], name=str(len(module.metadata)))
        loops.operands = (loops, *operands)
        for function in module.functions:
            for block in function.blocks:
                block.terminator.set_metadata("llvm.loop", loops)
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                # Otherwise half the lanes that spill to the stack would straddle a cache line. llvmlite
                # writes the alignment only beside another attribute.
                function.attributes.alignstack = 32
                function.attributes.add("nounwind")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
