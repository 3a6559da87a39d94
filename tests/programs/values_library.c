/* What values.c knows only by declaration, or not at all. */
struct hidden { int secret; double weight; };

int library_counter = 10;
double library_table[3] = {1, 2, 3};
static struct hidden only = {77, 0.25};
struct hidden *library_handle = &only;
static volatile long library_private = 5;
__thread long library_per_thread = 8;

void library_touch(void) { library_counter++, library_private++, library_per_thread++; }
