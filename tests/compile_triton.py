"""Compiles the Triton kernels for a compute capability, such as 90, without a GPU.

It prints each kernel's name and its bytes of shared memory. The arguments come from real calls.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from fairseq_levt.ops import triton_kernels

TYPES = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32", torch.int64: "i64"}


def compile_only(kernel, programs, warps, *arguments):
    signature, constants, alignments = {}, {}, {}
    for place, (parameter, value) in enumerate(zip(kernel.params, arguments, strict=True)):
        if parameter.is_constexpr or value is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        elif isinstance(value, float):
            signature[parameter.name] = "fp32"
        else:
            signature[parameter.name] = (
                "i32" if isinstance(value, int) else f"*{TYPES[value.dtype]}"
            )
            alignments[place,] = [["tt.divisibility", 16]]
    compiled = triton.compile(
        triton.compiler.ASTSource(kernel, signature, constants, alignments),
        target=GPUTarget("cuda", int(sys.argv[1]), 32),
        options={"num_warps": warps, "num_stages": 1},
    )
    assert compiled.asm["cubin"]
    print(kernel.fn.__name__, compiled.metadata.shared)


def attend(dtype, longest, width, dropout):
    fused = torch.zeros(1, 3 * 2 * width, dtype=dtype)
    spans, seed = torch.tensor([[0, 1]]), torch.tensor([1]) if dropout else None
    settings = spans, spans, seed, longest, 2, True, dropout
    mixed = torch.ops.fairseq_levt.triton_attention(fused, None, *settings)
    torch.ops.fairseq_levt.triton_attention_backward(mixed, fused, None, *settings)


if __name__ == "__main__":
    triton_kernels.launch = compile_only
    attend(torch.bfloat16, 256, 64, 0.0)
    attend(torch.float16, 32, 16, 0.1)
    for classes in (2, 16000):
        logits = torch.zeros(1, classes, dtype=torch.bfloat16)
        triton_kernels.cross_entropy_(logits, torch.tensor([0]), 0.1)
