from array import array

BACKEND: str

class NoDeviceError(RuntimeError): ...

def multiply_into(
    m: int, k: int, n: int, a: array[float], b: array[float], c: array[float], kernel: str, /
) -> None: ...
