import ctypes
import sys


def greeting() -> str:
    function = ctypes.CDLL(f"{sys.prefix}/lib/libgreet.so").greeting
    function.restype = ctypes.c_char_p
    return str(function().decode())
