#include <stdint.h>

/* One recorded call. A tape is an array of steps that ends with one whose `run` is null.
   `run` gives MPI's return code. replay.py has the same layout. */
typedef struct Step {
    int (*run)(const struct Step *);
    void (*function)(void);
    intptr_t word[14];
} Step;
