#include <Python.h>

int count_matches_0(const char *characters);

static PyObject *count_matches(PyObject *, PyObject *argument) {
    const char *text = PyUnicode_AsUTF8(argument);
    return text ? PyLong_FromLong(count_matches_0(text)) : nullptr;
}

static PyMethodDef methods[] = {{"count_matches", count_matches, METH_O, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "patterns", nullptr, -1, methods};

PyMODINIT_FUNC PyInit_patterns() { return PyModule_Create(&module); }
