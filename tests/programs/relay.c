/* A library that calls back through a function which it does not export. */
static __attribute__((noinline)) void hidden(void (*callback)(void)) {
  volatile char padding[200];
  padding[0] = 0;
  callback(); /* @hidden */
  padding[1] = padding[0];
}

#ifndef IMPOSTOR
void relay(void (*callback)(void)) {
#else
void impostor(void (*callback)(void)) {
#endif
  hidden(callback);
  __asm__ volatile("");
}
