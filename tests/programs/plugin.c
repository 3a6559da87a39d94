int plugged(int value) {
  return value + 100; /* in the plugin */
}
