"""Runs pytest, with these arguments, in a process whose torch has a stand-in for a GPU.

quick.py is a part of the suite, through test_gpu_path.py. `make stand-in-gpu` adds whole.py.
"""

import os
import sys

import fake_cuda
import pytest

if __name__ == "__main__":
    os.environ["TRITON_INTERPRET"] = "1"  # before torch can import Triton
    fake_cuda.install()
    no_cudnn = "ignore:PyTorch was compiled without cuDNN"
    sys.exit(pytest.main([*sys.argv[1:], "-W", no_cudnn, "-p", "no:cacheprovider"]))
