"""`outrange bench` as on a CPU that has no bf16 instructions.

python benchmarks/without_bf16.py paper thesis decoding
"""

import sys

import outrange
from outrange.engine import hardware

if __name__ == "__main__":
    hardware.cpu_has_bf16 = lambda: False
    for one in outrange.benchmark(sys.argv[1:], device="cpu").comparisons:
        print(f"{one.name}, {one.precision}: ours {one.ours}, theirs {one.theirs}, ", end="")
        print(f"speedup {one.speedup}, {one.matrix_share:.0%} of the matrix rate")
