"""Calls the solver's library through its binding."""

import ctypes

binding = ctypes.CDLL("./binding.so")
binding["__Pyx_CyFunction_CallAsMethod"]()  # runs the solver
