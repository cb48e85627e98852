"""Compiles kernels.cu to kernels.ptx, which any driver from 525 can load on any GPU from Pascal on.

Needs the `lint` extra, for NVRTC 12.0. With --check it only says whether the file is up to date.
"""

import ctypes
import sys
from importlib.resources import files
from pathlib import Path

FOLDER = Path(__file__).with_name("pinwright_bridge")


def compiled():
    nvrtc = ctypes.CDLL(str(files("nvidia.cuda_nvrtc") / "lib/libnvrtc.so.12"))
    program = ctypes.c_void_p()
    length = ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), (FOLDER / "kernels.cu").read_bytes(), b"kernels.cu", 0, None, None)
    if nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"--gpu-architecture=compute_60")):
        log = ctypes.create_string_buffer(1 << 20)
        nvrtc.nvrtcGetProgramLog(program, log)
        sys.exit(log.value.decode())
    nvrtc.nvrtcGetPTXSize(program, ctypes.byref(length))
    ptx = ctypes.create_string_buffer(length.value)
    nvrtc.nvrtcGetPTX(program, ptx)
    return ptx.value


if "--check" not in sys.argv:
    (FOLDER / "kernels.ptx").write_bytes(compiled())
elif (FOLDER / "kernels.ptx").read_bytes() != compiled():
    sys.exit("kernels.ptx is older than kernels.cu. Run: python engine_bridge/build_ptx.py")
