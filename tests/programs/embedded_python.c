/* A program with the interpreter linked in, which goes on after an uncaught exception. */
#include <Python.h>
#include <unistd.h>

static PyObject *solve(PyObject *self, PyObject *nothing) {
  printf("ready 0 %d\n", getpid());
  fflush(stdout);
  pause(); /* waits here */
  Py_RETURN_NONE;
}

int main(void) {
  static PyMethodDef method = {"solve", solve, METH_NOARGS};
  Py_Initialize();
  PyObject_SetAttrString(PyImport_AddModule("__main__"), "solve", PyCFunction_New(&method, NULL));
  PyRun_SimpleString("1 / 0");
  PyRun_SimpleString("def step():\n  solve()\nstep()");
  return Py_FinalizeEx();
}
