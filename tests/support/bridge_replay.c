/* Replays a script of trials (see bridge_harness.py) through the C client; one line per response.
 *
 *     bridge_replay ADDRESS < SCRIPT                         sequential, unpaced
 *     bridge_replay ADDRESS CALLS PERIOD_MS ROUNDS < SCRIPT  live calls, one connection each
 *
 * A live call streams 20 ms chunks without a pause. Each of its periods is silence, then a trial,
 * and the hypothesis follows the last chunk at once. Calls start at random times in a period.
 */
#define _GNU_SOURCE
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#include "verifier.h"

#define CHUNK_SAMPLES 160
#define CHUNK_US 20000
#define ULAW_SILENCE 0xFF
#define LIVE_TIMEOUT_MS 900
#define BATCH_TIMEOUT_MS 30000

typedef struct {
    vfy_hypothesis hypothesis;
    int encoding;
    uint32_t count;
    uint8_t *samples;
} trial;

typedef struct {
    vfy_posix posix;
    vfy_link link;
    vfy_channel channel;
    vfy_hypothesis hypothesis;
    vfy_verdict verdict;
    uint8_t resend[8192];
    long first_tick, trial;
    int64_t request_us, late_us;
} call;

typedef struct {
    int has, start, end, score, child_count;
    char *text;
} item;

static trial *trials;
static long trial_count;
static call *calls;

static void require(int condition, const char *message) {
    if (condition) return;
    fprintf(stderr, "bridge_replay: %s\n", message);
    exit(2);
}

static void *allocate_array(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    require(memory != NULL, "out of memory");
    return memory;
}

static int64_t read_clock_us(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static long read_number(void) {
    long number;
    require(scanf("%ld", &number) == 1 && getchar() == ' ', "expected a number in the script");
    return number;
}

static char *read_bytes(uint32_t *size) {
    size_t count = (size_t)read_number();
    char *bytes = allocate_array(count, 1);
    require(fread(bytes, 1, count, stdin) == count, "the script is truncated");
    if (size) *size = (uint32_t)count;
    return bytes;
}

static item read_item(void) {
    item entry;
    entry.text = read_bytes(NULL);
    entry.has = (int)read_number();
    entry.start = (int)read_number();
    entry.end = (int)read_number();
    entry.score = (int)read_number();
    entry.child_count = (int)read_number();
    return entry;
}

static vfy_word read_word(void) {
    item entry = read_item();
    vfy_phone *phones = allocate_array((size_t)entry.child_count, sizeof *phones);
    for (int i = 0; i < entry.child_count; i++) {
        item phone = read_item();
        phones[i] = (vfy_phone){phone.text, (uint8_t)phone.has, phone.start, phone.end};
    }
    return (vfy_word){entry.text, (uint8_t)entry.has, entry.start, entry.end, entry.score, phones,
                      (uint16_t)entry.child_count};
}

static void read_trial(trial *t) {
    vfy_hypothesis *hypothesis = &t->hypothesis;
    t->encoding = (int)read_number();
    t->samples = (uint8_t *)read_bytes(&t->count);
    if (t->encoding == VFY_PCM16) {
        t->count /= 2;
        for (uint8_t *position = t->samples; position < t->samples + 2 * t->count; position += 2) {
            uint16_t sample = (uint16_t)(position[0] | position[1] << 8);
            memcpy(position, &sample, 2);
        }
    }
    hypothesis->context = read_bytes(NULL);
    hypothesis->decoder = read_bytes(NULL);
    item root = read_item();
    vfy_word *words = allocate_array((size_t)root.child_count, sizeof *words);
    for (int i = 0; i < root.child_count; i++) words[i] = read_word();
    hypothesis->nbest_count = (uint16_t)read_number();
    vfy_alternative *nbest = allocate_array(hypothesis->nbest_count, sizeof *nbest);
    for (int i = 0; i < hypothesis->nbest_count; i++) {
        item alternative = read_item();
        nbest[i] = (vfy_alternative){alternative.text, (uint8_t)alternative.has, alternative.score};
    }
    hypothesis->text = root.text;
    hypothesis->has = (uint8_t)root.has;
    hypothesis->confidence = root.score;
    hypothesis->words = words;
    hypothesis->word_count = (uint16_t)root.child_count;
    hypothesis->nbest = nbest;
}

static void print_response(const call *c, vfy_status status) {
    const vfy_verdict *v = &c->verdict;
    printf("%ld\t%s\t%ld\t%ld\t%d %d %d %d %d %d %d %d", c->trial, vfy_status_name(status),
           (long)(read_clock_us() - c->request_us), (long)c->late_us, v->accept,
           v->decision, v->reason, v->confidence, v->best_confidence, v->score, v->threshold,
           v->word_count);
    for (int i = 0; i < v->word_count && i < VFY_VERDICT_WORDS; i++)
        printf(" %d", v->word_confidence[i]);
    printf("|%s|%s|%s|%s\n", v->model, v->best, v->digits, v->number);
}

static void connect_call(call *c, const char *address, int live) {
    vfy_port port;
    require(vfy_posix_open(&c->posix, address, &port) == 0, "cannot open the address");
    port.patience_ms = live ? 0 : BATCH_TIMEOUT_MS;
    vfy_link_init(&c->link, &port);
    require(vfy_connect(&c->link, BATCH_TIMEOUT_MS) == VFY_OK, "the daemon does not respond");
    vfy_channel_open(&c->channel, &c->link, 0, c->resend, sizeof c->resend);
}

static void play_sequentially(call *c) {
    for (c->trial = 0; c->trial < trial_count; c->trial++) {
        trial *t = &trials[c->trial];
        vfy_begin(&c->channel, (vfy_encoding)t->encoding);
        vfy_feed(&c->channel, t->samples, t->count);
        c->request_us = read_clock_us();
        print_response(c, vfy_verify(&c->channel, &t->hypothesis, &c->verdict, BATCH_TIMEOUT_MS));
    }
}

/* Feeds one chunk of a period that ends with the trial. Returns true for the final chunk. */
static int play_chunk(call *c, const trial *t, long chunk, long period) {
    uint8_t samples[CHUNK_SAMPLES];
    long position = (chunk % period - period) * CHUNK_SAMPLES + (long)t->count;
    if (chunk == 0) vfy_begin(&c->channel, VFY_ULAW);
    for (int i = 0; i < CHUNK_SAMPLES; i++, position++)
        samples[i] = position < 0 ? ULAW_SILENCE : t->samples[position];
    vfy_feed(&c->channel, samples, CHUNK_SAMPLES);
    return position == (long)t->count;
}

static void play_live(long call_count, long period, long rounds) {
    call **pending_calls = allocate_array((size_t)call_count, sizeof *pending_calls);
    struct pollfd *descriptors = allocate_array((size_t)call_count, sizeof *descriptors);
    int64_t start_us = read_clock_us();
    long pending = 0, last = (rounds + 1) * period * call_count;
    for (long i = 0; i < call_count; i++) calls[i].first_tick = rand() % period;
    for (long step = 0; step < last || pending;) {
        int64_t late = read_clock_us() - start_us - step * CHUNK_US / call_count;
        if (late >= 0) {
            long index = step % call_count, chunk = step / call_count - calls[index].first_tick;
            long trial_index = (index + chunk / period * call_count) % trial_count;
            const trial *t = &trials[trial_index];
            call *c = &calls[index];
            step++;
            if (chunk >= 0 && chunk < rounds * period && play_chunk(c, t, chunk, period)) {
                c->trial = trial_index;
                c->hypothesis = t->hypothesis;
                c->hypothesis.first_sample = (uint32_t)(chunk + 1) * CHUNK_SAMPLES - t->count;
                c->hypothesis.release = 1;
                c->request_us = read_clock_us();
                c->late_us = late;
                vfy_submit(&c->channel, &c->hypothesis, &c->verdict, LIVE_TIMEOUT_MS);
                require(pending < call_count, "the load generator cannot keep up");
                pending_calls[pending++] = c;
            }
        } else {
            struct timespec wait = {0, (long)-late * 1000};
            for (long i = 0; i < pending; i++)
                descriptors[i] = (struct pollfd){pending_calls[i]->posix.fd, POLLIN, 0};
            ppoll(descriptors, (nfds_t)pending, &wait, NULL);
        }
        /* When behind schedule, poll for responses only every 64 steps. */
        for (long i = late < 0 || step % 64 == 0 ? pending : 0; i-- > 0;) {
            vfy_status status = vfy_poll(&pending_calls[i]->channel);
            if (status == VFY_PENDING) continue;
            print_response(pending_calls[i], status);
            pending_calls[i] = pending_calls[--pending];
        }
    }
    free(pending_calls);
    free(descriptors);
}

int main(int argc, char **argv) {
    static char id[VFY_ID_BYTES];
    int live = argc == 5;
    require(live || argc == 2, "usage: bridge_replay ADDRESS [CALLS PERIOD_MS ROUNDS] < SCRIPT");
    long call_count = live ? atol(argv[2]) : 1, period = live ? atol(argv[3]) * 1000 / CHUNK_US : 0;
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    calls = allocate_array((size_t)call_count, sizeof *calls);
    for (long i = 0; i < call_count; i++) connect_call(&calls[i], argv[1], live);

    uint32_t size;
    char *name = read_bytes(NULL), *source = read_bytes(&size);
    if (size) {
        vfy_status status = vfy_load_grammar(&calls->link, source, size, id, BATCH_TIMEOUT_MS);
        require(status == VFY_OK, vfy_status_name(status));
    }
    trial_count = read_number();
    trials = allocate_array((size_t)trial_count, sizeof *trials);
    for (trial *t = trials; t < trials + trial_count; t++) {
        read_trial(t);
        t->hypothesis.grammar = size ? id : name;
        require(!live || (t->encoding == VFY_ULAW && (long)t->count <= period * CHUNK_SAMPLES),
                "a live call needs mu-law trials that fit its period");
    }
    if (live) play_live(call_count, period, atol(argv[4]));
    else play_sequentially(calls);
    free(name);
    free(source);
    return 0;
}
