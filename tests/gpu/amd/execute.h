/* Runs real gfx90a code from a kernel's entry to its first sleep or barrier. Only what calls are
 * made of takes effect, so return addresses end up where the compiler put them, and the test owes
 * nothing to the unwind rules that it checks. */

/* Gives the address of each call, and last that of the sleep or barrier, until a 0. */
static void execute(struct dispatch *wave, uint64_t pc, uint64_t *path) {
  uint32_t s[256] = {0}, carry = 0;
  for (uint32_t constant = 0; constant <= 64; constant++) s[128 + constant] = constant;
  for (;;) {
    uint32_t word = ((uint32_t *)pc)[0], next = ((uint32_t *)pc)[1];
    uint32_t target = word >> 16 & 0x7f, first = word & 0xff, second = word >> 8 & 0xff;
    uint64_t at = pc;
    s[255] = next;
    pc += 4;
    if (word >> 23 == 0x17f) { /* SOPP */
      if (target != 14 && target != 10) continue; /* s_sleep, s_barrier */
      *path++ = at;
      wave->scalars.pc = target == 10 ? pc : at;
      break;
    } else if (word >> 23 == 0x17d) { /* SOP1 */
      if (second == 0) s[target] = s[first]; /* s_mov_b32 */
      if (second == 28 || second == 30) { /* s_getpc_b64, s_swappc_b64 */
        uint64_t callee = s[first] | (uint64_t)s[(first + 1) & 0xff] << 32;
        s[target] = pc, s[target + 1] = pc >> 32;
        if (second == 30) *path++ = at, pc = callee;
      } else if (first == 255) pc += 4;
    } else if (word >> 28 == 0xb && word >> 23 != 0x17e) { /* SOPK */
      if ((word >> 23 & 0x1f) == 0) s[target] = (int16_t)word; /* s_movk_i32 */
      if ((word >> 23 & 0x1f) == 14) s[target] += (int16_t)word; /* s_addk_i32 */
    } else if (word >> 30 == 2) { /* SOP2, SOPC */
      uint32_t operation = word >> 23 & 0x7f;
      if (operation == 0 || operation == 2 || operation == 4) { /* s_add_u32, s_add_i32, s_addc_u32 */
        uint64_t sum = (uint64_t)s[first] + s[second] + (operation == 4 && carry);
        s[target] = sum, carry = sum >> 32;
      }
      if (first == 255 || second == 255) pc += 4;
    } else if (word >> 30 == 3) {
      if (word >> 16 == 0xd28a) wave->v[first][s[next >> 9 & 0xff]] = s[next & 0xff]; /* v_writelane_b32 */
      if (word >> 26 == 0x38 && (word >> 18 & 0x7f) == 28) /* buffer_store_dword */
        memcpy(wave->scratch + s[next >> 24] + (word & 0xfff) * LANES, wave->v[next >> 8 & 0xff], 4 * LANES);
      pc += 4;
    } else if ((word & 0x1ff) == 255) pc += 4; /* a vector instruction with a literal */
  }
  memcpy(wave->scalars.s, s, 102 * 4);
  *path = 0;
}
