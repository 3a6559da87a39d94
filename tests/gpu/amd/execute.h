/* Runs one real gfx9 instruction. Only those take effect that the test kernels compute with, and
 * that calls are made of. */

enum effect { NOTHING, CALL, SLEEP, BARRIER, TRAP, END, BAD_ADDRESS };

static uint32_t operand(const struct scalars *wave, uint32_t code, uint32_t literal) {
  if (code < 108) return wave->s[code];
  if (code >= 128 && code <= 208) return code <= 192 ? code - 128 : 192 - code;
  return code == 255 ? literal : 0;
}

static uint64_t pair(const struct scalars *wave, uint32_t code) {
  return operand(wave, code, 0) | (uint64_t)operand(wave, code + 1, 0) << 32;
}

static void assign(struct scalars *wave, uint32_t code, uint64_t value, int words) {
  if (code + words <= 108) memcpy(&wave->s[code], &value, 4 * words);
}

static void set_condition(struct scalars *wave, bool value) {
  wave->status = (wave->status & ~STATUS_SCC) | value;
}

static enum effect execute(struct scalars *wave, uint32_t (*v)[LANES], char *scratch) {
  uint32_t word = ((uint32_t *)wave->pc)[0], next = ((uint32_t *)wave->pc)[1];
  uint32_t target = word >> 16 & 0x7f, first = word & 0xff, second = word >> 8 & 0xff;
  uint32_t a = operand(wave, first, next), b = operand(wave, second, next);
  bool condition = wave->status & STATUS_SCC;
  wave->pc += 4;
  if (word >> 23 == 0x17f) { /* SOPP */
    if (target == 2 || target == 4u + condition) wave->pc += 4 * (int16_t)word; /* s_branch, s_cbranch_scc */
    return target == 1 ? END : target == 10 ? BARRIER : target == 14 ? SLEEP : target == 18 ? TRAP : NOTHING;
  } else if (word >> 23 == 0x17d) { /* SOP1 */
    uint64_t both = pair(wave, first);
    if (first == 255) wave->pc += 4;
    if (second == 0) assign(wave, target, a, 1); /* s_mov_b32 */
    if (second == 1) assign(wave, target, first < 108 ? both : a, 2); /* s_mov_b64 */
    if (second == 28 || second == 30) assign(wave, target, wave->pc, 2); /* s_getpc_b64, s_swappc_b64 */
    if (second == 29 || second == 30) wave->pc = both; /* s_setpc_b64 */
    if (second == 30) return CALL;
  } else if (word >> 23 == 0x17e) { /* SOPC */
    if (target == 6 || target == 7) set_condition(wave, (a == b) == (target == 6)); /* s_cmp_eq_u32, s_cmp_lg_u32 */
    if (first == 255 || second == 255) wave->pc += 4;
  } else if (word >> 28 == 0xb) { /* SOPK */
    uint32_t operation = word >> 23 & 0x1f, before = operation == 14 ? operand(wave, target, 0) : 0;
    if (operation == 0 || operation == 14) assign(wave, target, before + (int16_t)word, 1); /* s_movk_i32, s_addk_i32 */
  } else if (word >> 30 == 2) { /* SOP2 */
    uint32_t operation = word >> 23 & 0x7f;
    if (operation == 0 || operation == 2 || operation == 4) { /* s_add_u32, s_add_i32, s_addc_u32 */
      uint64_t sum = (uint64_t)a + b + (operation == 4 && condition);
      assign(wave, target, sum, 1);
      set_condition(wave, sum >> 32);
    }
    if (operation == 36) assign(wave, target, a * b, 1); /* s_mul_i32 */
    if (first == 255 || second == 255) wave->pc += 4;
  } else if (word >> 26 == 0x30) { /* SMEM */
    uint32_t operation = word >> 18 & 0xff, data = word >> 6 & 0x7f;
    uint64_t address = pair(wave, (word & 0x3f) * 2) + (next & 0xfffff);
    wave->pc += 4;
    if (address - BASE >= MEMORY_BYTES) return BAD_ADDRESS;
    if (operation <= 1) assign(wave, data, *(uint64_t *)address, operation + 1); /* s_load_dword, s_load_dwordx2 */
    if (operation == 130) *(uint32_t *)address += operand(wave, data, 0); /* s_atomic_add */
  } else if (word >> 30 == 3) {
    if (word >> 16 == 0xd28a) /* v_writelane_b32 */
      v[first][operand(wave, next >> 9 & 0xff, 0)] = operand(wave, next & 0xff, 0);
    if (word >> 26 == 0x38 && (word >> 18 & 0x7f) == 28 && scratch) /* buffer_store_dword */
      memcpy(scratch + operand(wave, next >> 24, 0) + (word & 0xfff) * LANES, v[next >> 8 & 0xff], 4 * LANES);
    wave->pc += 4;
  } else if ((word & 0x1ff) == 255) wave->pc += 4; /* a vector instruction with a literal */
  return NOTHING;
}
