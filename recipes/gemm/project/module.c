#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "gemm.h"

static PyObject *no_device_error;

static int holds(const Py_buffer *buffer, int rows, int columns) {
    return rows > 0 && columns > 0 && (size_t)buffer->len / sizeof(double) == (size_t)rows * columns;
}

static PyObject *multiply_into(PyObject *self, PyObject *arguments) {
    struct product p;
    Py_buffer a, b, c;
    if (!PyArg_ParseTuple(arguments, "iiiy*y*w*s", &p.m, &p.k, &p.n, &a, &b, &c, &p.kernel)) return NULL;
    if (holds(&a, p.m, p.k) && holds(&b, p.k, p.n) && holds(&c, p.m, p.n)) {
        p.a = a.buf, p.b = b.buf, p.c = c.buf;
        const char *message;
        enum status status = multiply(&p, &message);
        if (status == NO_DEVICE) PyErr_Format(no_device_error, "this is the gpu build of gemm, and there is no GPU: %s", message);
        if (status == FAILED) PyErr_SetString(PyExc_RuntimeError, message);
    } else {
        PyErr_SetString(PyExc_ValueError, "the shapes of the matrices do not fit");
    }
    PyBuffer_Release(&a), PyBuffer_Release(&b), PyBuffer_Release(&c);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {{"multiply_into", multiply_into, METH_VARARGS, "Sets c to the product of a and b."}, {NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "gemm._core", NULL, -1, methods};

PyMODINIT_FUNC PyInit__core(void) {
    PyObject *module = PyModule_Create(&definition);
    no_device_error = PyErr_NewException("gemm.NoDeviceError", PyExc_RuntimeError, NULL);
    if (!module || PyModule_AddObjectRef(module, "NoDeviceError", no_device_error) < 0) return NULL;
    return PyModule_AddStringConstant(module, "BACKEND", BACKEND) < 0 ? NULL : module;
}
