/* The functions that Cython would generate above the solver's library. */
void run_solver(void);

#define CALLS(name, callee) \
  __attribute__((noinline)) void name(void) { \
    callee(); \
    __asm__ volatile(""); \
  }

CALLS(__pyx_pf_7binding_6Solver_2run, run_solver)
CALLS(__pyx_pw_7binding_6Solver_3run, __pyx_pf_7binding_6Solver_2run)
CALLS(__Pyx_CyFunction_CallAsMethod, __pyx_pw_7binding_6Solver_3run)
