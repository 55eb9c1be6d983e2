/* Calls of MPI functions through their true prototypes, without mpi.h.

   A name spells the parameters: p is a pointer, i an int, a an MPI_Aint and h a handle. Handles
   are ints in MPICH's family and pointers in Open MPI and in the standard ABI, so each call
   exists for both. */

#include "replay.h"

typedef void *P;
typedef int I;
typedef intptr_t A;

#define p(n) (P) step->word[n]
#define i(n) (I) step->word[n]
#define a(n) (A) step->word[n]
#define h(n) (H) step->word[n]

/* call_ makes the step's call. loop_ makes those of the tape in its first word, which are alike. */
#define CALL_WITH(handle, name, parameters, ...)                        \
    int call_##name(const Step *step) {                                 \
        typedef handle H __attribute__((unused));                       \
        return ((int(*) parameters)step->function)(__VA_ARGS__);        \
    }                                                                   \
    int loop_##name(const Step *step) {                                 \
        typedef handle H __attribute__((unused));                       \
        int code = 0;                                                   \
        for (step = p(0); step->run && !code; step++)                   \
            code = ((int(*) parameters)step->function)(__VA_ARGS__);    \
        return code;                                                    \
    }
#define CALL(name, ...)                        \
    CALL_WITH(int, name##_int, __VA_ARGS__)    \
    CALL_WITH(P, name##_pointer, __VA_ARGS__)

/* Requests and synchronization */
CALL(p, (P), p(0))
CALL(pp, (P, P), p(0), p(1))
CALL(ip, (I, P), i(0), p(1))
CALL(ipp, (I, P, P), i(0), p(1), p(2))
CALL(h, (H), h(0))
CALL(hp, (H, P), h(0), p(1))
CALL(ih, (I, H), i(0), h(1))
CALL(hih, (H, I, H), h(0), i(1), h(2))
CALL(iiih, (I, I, I, H), i(0), i(1), i(2), h(3))

/* The rest begin with a message: its address, count and datatype. */
#define M P, I, H
#define m(n) p(n), i(n + 1), h(n + 2)

/* Point to point */
CALL(pihiih, (M, I, I, H), m(0), i(3), i(4), h(5))
CALL(pihiihp, (M, I, I, H, P), m(0), i(3), i(4), h(5), p(6))
CALL(pihiipihiihp, (M, I, I, M, I, I, H, P), m(0), i(3), i(4), m(5), i(8), i(9), h(10), p(11))

/* Collectives */
CALL(pihih, (M, I, H), m(0), i(3), h(4))
CALL(pihihp, (M, I, H, P), m(0), i(3), h(4), p(5))
CALL(ppihhh, (P, M, H, H), p(0), m(1), h(4), h(5))
CALL(ppihhhp, (P, M, H, H, P), p(0), m(1), h(4), h(5), p(6))
CALL(ppihhih, (P, M, H, I, H), p(0), m(1), h(4), i(5), h(6))
CALL(ppihhihp, (P, M, H, I, H, P), p(0), m(1), h(4), i(5), h(6), p(7))
CALL(pihpihh, (M, M, H), m(0), m(3), h(6))
CALL(pihpihhp, (M, M, H, P), m(0), m(3), h(6), p(7))
CALL(pihpihih, (M, M, I, H), m(0), m(3), i(6), h(7))
CALL(pihpihihp, (M, M, I, H, P), m(0), m(3), i(6), h(7), p(8))

/* One-sided, with a target: its rank, displacement, count and datatype. */
#define T I, A, I, H
#define t(n) i(n), a(n + 1), i(n + 2), h(n + 3)

CALL(pihiaihh, (M, T, H), m(0), t(3), h(7))
CALL(pihiaihhp, (M, T, H, P), m(0), t(3), h(7), p(8))
CALL(pihiaihhh, (M, T, H, H), m(0), t(3), h(7), h(8))
CALL(pihiaihhhp, (M, T, H, H, P), m(0), t(3), h(7), h(8), p(9))
CALL(pihpihiaihhh, (M, M, T, H, H), m(0), m(3), t(6), h(10), h(11))
CALL(pihpihiaihhhp, (M, M, T, H, H, P), m(0), m(3), t(6), h(10), h(11), p(12))
