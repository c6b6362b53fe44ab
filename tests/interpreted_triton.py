"""Lets the GPU kernels run on the CPU, under Triton's interpreter. Import it before Triton."""

import os

import numpy as np
import scipy.special


def install():
    os.environ["TRITON_INTERPRET"] = "1"
    import triton.language as tl
    from triton.language.extra import libdevice
    from triton.runtime import interpreter

    def through_numpy(function):
        def call(*operands):
            with np.errstate(all="ignore"):
                data = function(*(operand.handle.data for operand in operands))
            handle = operands[0].handle
            result = interpreter.TensorHandle(data.astype(handle.data.dtype), handle.dtype)
            return tl.tensor(result, operands[0].type)

        return call

    # The interpreter has no math library.
    for name in ("exp", "expm1", "log", "log1p", "pow", "sin", "cos", "atan", "tanh"):
        setattr(libdevice, name, through_numpy(getattr(np, name)))
    libdevice.sqrt, libdevice.floor = through_numpy(np.sqrt), through_numpy(np.floor)
    libdevice.erf = through_numpy(scipy.special.erf)
