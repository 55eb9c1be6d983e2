/* The loop that replays and times recorded calls, and the steps that are not MPI's. */

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "replay.h"

/* Nanoseconds on a clock that NTP does not steer, so that its drift is constant. */
static inline int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_RAW, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

int64_t read_clock(void) { return now(); }

void (*_Atomic failed_function)(void);

static inline int run(const Step *step) {
    int code = step->run(step);
    if (__builtin_expect(code, 0) && step->function) failed_function = step->function;
    return code;
}

static inline int play(const Step *step) {
    for (; step->run; step++) {
        int code = run(step);
        if (code) return code;
    }
    return 0;
}

int play_times(const Step *tape, int64_t count) {
    int code = 0;
    while (count-- > 0 && !(code = play(tape))) {}
    return code;
}

/* For a thread that blocks in its first step: it leaves there, and never between two rounds,
   so its peer knows that exactly one more message ends it. It begins when the pipe closes. */
int play_until(const Step *tape, const atomic_int *stop, int pipe) {
    int code;
    while (read(pipe, &code, 1) < 0 && errno == EINTR) {}
    while (!(code = run(tape)) && !*stop && !(code = play(tape + 1))) {}
    return code;
}

/* A barrier before each sample this brief costs a few percent, through the CPU's predictors. */
#define BRIEF_NANOSECONDS 20000

typedef struct {
    int64_t stop, is_slow, start; /* the start is on the shared clock */
} Vote;

typedef struct {
    const Step *barrier; /* untimed; gives all ranks the same vote */
    const Step *work;
    Vote *vote;
    int64_t (*times)[3]; /* of each sample: when it was due, began and ended */
    int64_t least, most, time_limit, taken;
    int64_t streak;        /* how many brief samples may follow one barrier */
    int64_t lead;          /* how far ahead the start lies; 0 starts at once */
    int64_t local, shared; /* one moment on both clocks */
    double rate;           /* of the shared clock over ours */
} Batch;

int take_batch(Batch *batch) {
    const Step *work = batch->work;
    Vote *vote = batch->vote;
    int64_t deadline = now() + batch->time_limit, elapsed = INT64_MAX;
    for (batch->taken = 0; batch->taken < batch->most;) {
        int64_t arrival = now(), due = 0, began;
        vote->stop = batch->taken >= batch->least && arrival > deadline;
        vote->is_slow = elapsed > BRIEF_NANOSECONDS;
        vote->start =
            batch->shared + (int64_t)((arrival - batch->local) * batch->rate) + batch->lead;
        int code = play(batch->barrier);
        if (code || vote->stop) return code;
        if (batch->lead)
            due = batch->local + (int64_t)((vote->start - batch->shared) / batch->rate);
        int64_t left = vote->is_slow ? 1 : batch->streak;
        for (; left && batch->taken < batch->most; left--) {
            while ((began = now()) < due) {}
            code = play(work);
            elapsed = now() - began;
            if (code) return code;
            int64_t *times = batch->times[batch->taken++];
            times[0] = due, times[1] = began, times[2] = began + elapsed;
        }
    }
    return 0;
}

/* Words: nanoseconds. */
int step_compute(const Step *step) {
    volatile double value = 1;
    for (int64_t end = now() + step->word[0]; now() < end;) value = value * 0.5 + 1;
    return 0;
}

/* Words: address, length. */
int step_vector(const Step *step) {
    uint8_t *bytes = (uint8_t *)step->word[0];
    for (intptr_t at = 0, length = step->word[1]; at < length; at++)
        bytes[at] = (uint8_t)sqrt(bytes[at] * bytes[at] + 1);
    return 0;
}

/* The function is MPI_Test. Words: count, requests, the size of one, a status. */
int step_poll(const Step *step) {
    int (*test)(void *, int *, void *) = (int (*)(void *, int *, void *))step->function;
    for (intptr_t done = 0; done < step->word[0];) {
        done = 0;
        for (intptr_t at = 0; at < step->word[0]; at++) {
            int flag, code;
            code = test((char *)step->word[1] + at * step->word[2], &flag, (void *)step->word[3]);
            if (code) return code;
            done += flag != 0;
        }
    }
    return 0;
}

/* Words: tapes, count, the address of the turn. */
int step_turn(const Step *step) {
    intptr_t *turn = (intptr_t *)step->word[2], own = *turn;
    *turn = own + 1 < step->word[1] ? own + 1 : 0;
    return play(((const Step **)step->word[0])[own]);
}

/* A pool is an array of threads that each play a tape when told to. The caller plays the first. */
typedef struct {
    const Step *tape;
    pthread_t id;
    sem_t go, done;
    int code;
} PoolThread;

/* Waking a sleeper takes longer than a short message, so spin first, as OpenMP does. */
static void await(sem_t *semaphore) {
    for (int64_t end = now() + 200000; now() < end; sched_yield())
        if (!sem_trywait(semaphore)) return;
    while (sem_wait(semaphore) && errno == EINTR) {}
}

static void *serve(void *own) {
    PoolThread *thread = own;
    for (await(&thread->go); thread->tape; await(&thread->go)) {
        thread->code = play(thread->tape);
        sem_post(&thread->done);
    }
    return NULL;
}

void close_pool(PoolThread *threads, int64_t count) {
    for (int64_t at = 1; at < count; at++) threads[at].tape = NULL, sem_post(&threads[at].go);
    for (int64_t at = 1; at < count; at++) pthread_join(threads[at].id, NULL);
    free(threads);
}

PoolThread *open_pool(const Step **tapes, int64_t count) {
    PoolThread *threads = calloc(count, sizeof *threads);
    for (int64_t at = 0; threads && at < count; at++) {
        threads[at].tape = tapes[at];
        sem_init(&threads[at].go, 0, 0);
        sem_init(&threads[at].done, 0, 0);
        if (at && pthread_create(&threads[at].id, NULL, serve, &threads[at])) {
            close_pool(threads, at);
            return NULL;
        }
    }
    return threads;
}

/* Words: threads, count. */
int step_pool(const Step *step) {
    PoolThread *threads = (PoolThread *)step->word[0];
    for (intptr_t at = 1; at < step->word[1]; at++) sem_post(&threads[at].go);
    int code = play(threads[0].tape);
    for (intptr_t at = 1; !code && at < step->word[1]; at++) {
        await(&threads[at].done);
        code = threads[at].code;
    }
    return code;
}
