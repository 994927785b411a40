// Streams and events. Work runs only when the host waits for it, or for something that depends on it, so
// a missing wait gives a wrong answer every time and not once in a while.
#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <time.h>

#include "host.h"

typedef struct CUstream_st Stream;
typedef struct CUevent_st Event;

typedef struct Work {
    struct Work *next;
    u64 ticket;  // counts all work, in the order that the host queued it
    void (*run)(void *);
    void *argument;
} Work;

struct CUstream_st {
    Stream *next;
    Work *first, *last;
    bool non_blocking, destroyed;
};

// A point in a stream: everything in it up to the ticket.
typedef struct {
    Stream *stream;
    u64 ticket;
} Mark;

struct CUevent_st {
    Mark mark;
    bool timed, destroyed;
    double milliseconds;
};

static Stream default_stream;  // also heads the list of all streams
static u64 last_ticket;
u64 host_waits;
bool device_is_stuck;

static Stream *find_stream(Stream *handle) {
    if (!handle || handle == cudaStreamLegacy) return &default_stream;
    for (Stream *stream = &default_stream; stream; stream = stream->next)
        if (stream == handle && !stream->destroyed) return stream;
    fault("stream %p was destroyed or never created", (void *)handle);
}

static Event *live_event(Event *event) {
    if (!event || event->destroyed) fault("event %p was destroyed or never created", (void *)event);
    return event;
}

static bool is_reached(Mark mark) {
    return !mark.stream || !mark.stream->first || mark.stream->first->ticket > mark.ticket;
}

static void run_to(Mark mark) {
    while (!is_reached(mark) && !device_is_stuck) {
        Work *work = mark.stream->first;
        mark.stream->first = work->next;
        work->run(work->argument);
        free(work->argument);
        free(work);
    }
}

static void push(Stream *stream, void (*run)(void *), void *argument) {
    Work *work = zeroed(sizeof *work);
    *work = (Work){.ticket = ++last_ticket, .run = run, .argument = argument};
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
}

static void run_wait(void *mark) { run_to(*(Mark *)mark); }

static void push_wait(Stream *stream, Mark mark) {
    if (is_reached(mark)) return;
    Mark *copy = zeroed(sizeof mark);
    *copy = mark;
    push(stream, run_wait, copy);
}

// The first mark that work up to this one waits for, and that is not reached; or none.
static Mark next_dependency(Mark mark) {
    for (const Work *work = mark.stream->first; work && work->ticket <= mark.ticket; work = work->next)
        if (work->run == run_wait && !is_reached(*(Mark *)work->argument)) return *(Mark *)work->argument;
    return (Mark){0};
}

// The streams that this one waits for go first. They then run as early as their own waits allow, so a wait
// that is missing there shows too. Returns whether the mark was reached.
static bool try_to_reach(Mark mark) {
    host_waits++;
    while (!is_reached(mark) && !device_is_stuck) {
        Mark dependency = next_dependency(mark);
        run_to(dependency.stream ? dependency : mark);
    }
    return !device_is_stuck;
}

static void require_progress(void) {
    if (device_is_stuck) fault("the host would wait for ever: the device is in an NCCL call that has failed");
}

// The default stream and the blocking streams wait for each other's earlier work.
static void push_implicit_waits(Stream *stream) {
    if (stream == &default_stream) {
        for (Stream *other = stream->next; other; other = other->next)
            if (!other->non_blocking) push_wait(stream, (Mark){other, last_ticket});
    } else if (!stream->non_blocking) {
        push_wait(stream, (Mark){&default_stream, last_ticket});
    }
}

void enqueue(Stream *handle, void (*work)(void *), void *argument) {
    Stream *stream = find_stream(handle);
    push_implicit_waits(stream);
    push(stream, work, argument);
}

static Mark end_of(Stream *handle) {
    Stream *stream = find_stream(handle);
    if (stream == &default_stream) push_implicit_waits(stream);
    return (Mark){stream, last_ticket};
}

void finish_stream(Stream *handle) {
    try_to_reach(end_of(handle));
    require_progress();
}

// The stream that was fed last goes first: the order that a program is least likely to count on.
void finish_all_streams(void) {
    for (;;) {
        require_progress();
        Stream *newest = NULL;
        for (Stream *stream = &default_stream; stream; stream = stream->next)
            if (stream->first && (!newest || stream->last->ticket > newest->last->ticket)) newest = stream;
        if (!newest) return;
        run_to((Mark){newest, last_ticket});
    }
}

cudaError_t cudaDeviceSynchronize(void) {
    REQUIRE_DEVICE();
    host_waits++;
    finish_all_streams();
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
    REQUIRE_DEVICE();
    *pStream = zeroed(sizeof(Stream));
    **pStream = (Stream){.next = default_stream.next, .non_blocking = flags & cudaStreamNonBlocking};
    default_stream.next = *pStream;
    return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *pStream) { return cudaStreamCreateWithFlags(pStream, 0); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int priority) {
    (void)priority;  // a hint, which promises no order
    return cudaStreamCreateWithFlags(pStream, flags);
}

// Streams and events are never freed, so that queued work can outlive them and a later use is caught.
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    if (find_stream(stream) == &default_stream) return remember_error(cudaErrorInvalidResourceHandle);
    stream->destroyed = true;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    REQUIRE_DEVICE();
    finish_stream(stream);
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    (void)flags;
    push_wait(find_stream(stream), live_event(event)->mark);
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    REQUIRE_DEVICE();
    *event = zeroed(sizeof(Event));
    (*event)->timed = !(flags & cudaEventDisableTiming);
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    live_event(event)->destroyed = true;
    return cudaSuccess;
}

static void run_record(void *event) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    (*(Event **)event)->milliseconds = now.tv_sec * 1e3 + now.tv_nsec * 1e-6;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    Event **argument = zeroed(sizeof(Event *));
    *argument = live_event(event);
    enqueue(stream, run_record, argument);
    event->mark = (Mark){find_stream(stream), last_ticket};
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    try_to_reach(live_event(event)->mark);
    require_progress();
    return cudaSuccess;
}

// Asking has to make the work happen, or a program that polls would never end.
cudaError_t cudaEventQuery(cudaEvent_t event) {
    return try_to_reach(live_event(event)->mark) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    REQUIRE_DEVICE();
    return try_to_reach(end_of(stream)) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    if (!live_event(start)->timed || !live_event(end)->timed || !start->mark.stream || !end->mark.stream)
        return remember_error(cudaErrorInvalidResourceHandle);
    if (!is_reached(start->mark) || !is_reached(end->mark)) return cudaErrorNotReady;
    *ms = end->milliseconds - start->milliseconds;
    return cudaSuccess;
}
