/* Tests the client on a scripted port. test_c_client.py generates frames.h from the example frames
 * in docs/protocol.md. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "frames.h"
#include "verifier.h"

#define CHECK(condition) check_condition(condition, #condition, __LINE__)
#define RECEIVE(frame) queue_input(frame, sizeof frame - 1)
#define WAS_SENT(frames) match_output(frames, sizeof frames - 1)

static uint8_t incoming[4096], outgoing[4096], resend[6];
static size_t incoming_size, outgoing_size;
static uint32_t clock_ms;
static int stalled, flooding;
static vfy_link link;
static vfy_channel channel;
static vfy_verdict verdict;

static const int16_t samples[] = {1, -2, 0x1234};
static const vfy_phone phones[] = {{"OW", VFY_HAS_TIMES, 20, 300}};
static const vfy_word words[] = {{"oh", VFY_HAS_TIMES | VFY_HAS_SCORE, 20, 300, 9000, phones, 1}};
static const vfy_alternative nbest[] = {{"no", VFY_HAS_SCORE, -21740}};
static const vfy_hypothesis hypothesis = {
    .text = "oh", .grammar = "menu", .words = words, .word_count = 1,
    .nbest = nbest, .nbest_count = 1,
};

static void check_condition(int condition, const char *expression, int line) {
    if (condition) return;
    fprintf(stderr, "line %d: %s\n", line, expression);
    exit(1);
}

static void queue_input(const char *bytes, size_t size) {
    memcpy(incoming + incoming_size, bytes, size);
    incoming_size += size;
}

static int match_output(const char *bytes, size_t size) {
    int is_equal = size == outgoing_size && memcmp(bytes, outgoing, size) == 0;
    outgoing_size = 0;
    return is_equal;
}

static size_t read_port(void *user, uint8_t *bytes, size_t size, uint32_t wait_ms) {
    (void)user;
    if (flooding) {
        clock_ms += flooding++ % 64 == 0;
        memset(bytes, 'x', size);
        return size;
    }
    if (size > incoming_size) size = incoming_size;
    memcpy(bytes, incoming, size);
    memmove(incoming, incoming + size, incoming_size -= size);
    if (!size) clock_ms += wait_ms;
    return size;
}

static size_t write_port(void *user, const uint8_t *bytes, size_t size, uint32_t wait_ms) {
    (void)user;
    if (stalled) {
        clock_ms += wait_ms;
        return 0;
    }
    CHECK(outgoing_size + size <= sizeof outgoing);
    memcpy(outgoing + outgoing_size, bytes, size);
    outgoing_size += size;
    return size;
}

static uint32_t read_clock_ms(void *user) {
    (void)user;
    return clock_ms;
}

static void reset_client(void) {
    const vfy_port port = {NULL, read_port, write_port, read_clock_ms, 0, 40};
    incoming_size = outgoing_size = 0;
    stalled = flooding = 0;
    clock_ms = 0xFFFFFFF0; /* about to wrap */
    memset(&verdict, 0xFF, sizeof verdict);
    vfy_link_init(&link, &port);
    CHECK(vfy_channel_open(&channel, &link, 7, resend, sizeof resend) == VFY_OK);
}

static void stream_audio(void) {
    reset_client();
    RECEIVE("login: ");
    RECEIVE(WELCOME);
    CHECK(vfy_begin(&channel, VFY_PCM16) == VFY_OK && WAS_SENT(HELLO));
    CHECK(vfy_feed(&channel, samples, 3) == VFY_OK && WAS_SENT(AUDIO));
}

static void submit_request(void) {
    stream_audio();
    CHECK(vfy_submit(&channel, &hypothesis, &verdict, 250) == VFY_PENDING && WAS_SENT(VERIFY));
    CHECK(!verdict.accept);
}

static void test_complete_exchange(void) {
    submit_request();
    RECEIVE(NEED);
    CHECK(vfy_poll(&channel) == VFY_PENDING && WAS_SENT(AUDIO));
    clock_ms += 100;
    CHECK(vfy_poll(&channel) == VFY_PENDING && WAS_SENT(VERIFY));
    RECEIVE(VERDICT);
    CHECK(vfy_poll(&channel) == VFY_OK && verdict.accept == 1 && !verdict.shadow);
    CHECK(verdict.decision == VFY_ACCEPT && verdict.reason == VFY_MATCH);
    CHECK(verdict.confidence == 0xC000 && verdict.score == 281 && verdict.threshold == -128);
    CHECK(verdict.word_count == 1 && verdict.word_confidence[0] == 0xD000);
    CHECK(!strcmp(verdict.model, "en@1a2b3c4d") && !strcmp(verdict.best, "oh") && !*verdict.digits);
    vfy_channel_close(&channel);
    CHECK(WAS_SENT(CANCEL));
}

static void test_failure_never_accepts(void) {
    submit_request();
    RECEIVE(FAILURE);
    RECEIVE(VERDICT);
    CHECK(vfy_poll(&channel) == VFY_BUSY && !verdict.accept && verdict.shadow);
    CHECK(vfy_verify(&channel, &hypothesis, &verdict, 50) == VFY_TIMEOUT && verdict.shadow);
}

static void test_corrupt_verdict_is_ignored(void) {
    for (size_t bit = 8; bit < 8 * (sizeof VERDICT - 2); bit++) {
        submit_request();
        RECEIVE(VERDICT);
        incoming[bit / 8] ^= (uint8_t)(1 << bit % 8);
        CHECK(vfy_poll(&channel) == VFY_PENDING && !verdict.accept);
        RECEIVE(VERDICT);
        CHECK(vfy_poll(&channel) == VFY_OK);
    }
}

static void test_stale_verdict_is_ignored(void) {
    submit_request();
    RECEIVE(VERDICT);
    CHECK(vfy_verify(&channel, &hypothesis, &verdict, 250) == VFY_TIMEOUT && !verdict.accept);
    vfy_begin(&channel, VFY_ULAW);
    RECEIVE(VERDICT);
    CHECK(vfy_verify(&channel, &hypothesis, &verdict, 250) == VFY_TIMEOUT && !verdict.accept);

    reset_client();
    vfy_channel_close(&channel);
    vfy_channel_open(&channel, &link, 8, NULL, 0);
    RECEIVE(WELCOME);
    vfy_begin(&channel, VFY_ULAW);
    RECEIVE(VERDICT);
    CHECK(vfy_verify(&channel, &hypothesis, &verdict, 250) == VFY_TIMEOUT && !verdict.accept);
}

static void test_verify_meets_deadline(void) {
    for (int scenario = 0; scenario < 3; scenario++) {
        uint32_t start_ms;
        stream_audio();
        stalled = scenario == 1;
        flooding = scenario == 2;
        start_ms = clock_ms;
        CHECK(vfy_verify(&channel, &hypothesis, &verdict, 250) == VFY_TIMEOUT && !verdict.accept);
        CHECK(clock_ms - start_ms >= 250 && clock_ms - start_ms <= (flooding ? 260u : 250u));
    }
}

static void test_stall_times_out_once(void) {
    uint32_t start_ms;
    stream_audio();
    stalled = 1;
    start_ms = clock_ms;
    for (int i = 0; i < 50; i++) vfy_feed(&channel, samples, 3);
    CHECK(clock_ms - start_ms == 40);
}

static void test_only_hello_precedes_welcome(void) {
    reset_client();
    vfy_begin(&channel, VFY_PCM16);
    vfy_feed(&channel, samples, 3);
    CHECK(vfy_submit(&channel, &hypothesis, &verdict, 250) == VFY_PENDING && WAS_SENT(HELLO));
    RECEIVE(WELCOME);
    CHECK(vfy_poll(&channel) == VFY_PENDING && WAS_SENT(VERIFY));
}

static void test_misuse_never_accepts(void) {
    vfy_hypothesis out_of_range = hypothesis;
    vfy_channel duplicate;
    reset_client();
    CHECK(vfy_feed(&channel, samples, 3) == VFY_MISUSE && vfy_poll(&channel) == VFY_MISUSE);
    CHECK(vfy_verify(&channel, &hypothesis, &verdict, 50) == VFY_MISUSE && !verdict.accept);
    CHECK(vfy_channel_open(&duplicate, &link, 7, NULL, 0) == VFY_MISUSE);
    CHECK(vfy_begin(&duplicate, VFY_ULAW) == VFY_MISUSE);
    CHECK(vfy_verify(&duplicate, &hypothesis, &verdict, 50) == VFY_MISUSE);
    stream_audio();
    out_of_range.sample_count = 4;
    CHECK(vfy_verify(&channel, &out_of_range, &verdict, 50) == VFY_OUT_OF_RANGE && !verdict.accept);
}

static void test_load_grammar_returns_id(void) {
    char id[VFY_ID_BYTES];
    reset_client();
    CHECK(vfy_load_grammar(&link, "oh\nno\n", 6, id, 50) == VFY_TIMEOUT && !strcmp(id, "#"));
    RECEIVE(WELCOME);
    CHECK(vfy_connect(&link, 50) == VFY_OK && WAS_SENT(HELLO HELLO));
    RECEIVE(GRAMMAR_STATE);
    CHECK(vfy_load_grammar(&link, "oh\nno\n", 6, id, 50) == VFY_OK && WAS_SENT(GRAMMAR));
    CHECK(strlen(id) == 25 && id[0] == '#');
}

int main(void) {
    test_complete_exchange();
    test_failure_never_accepts();
    test_corrupt_verdict_is_ignored();
    test_stale_verdict_is_ignored();
    test_verify_meets_deadline();
    test_stall_times_out_once();
    test_only_hello_precedes_welcome();
    test_misuse_never_accepts();
    test_load_grammar_returns_id();
    CHECK(!strcmp(vfy_status_name(VFY_BUSY), "VFY_BUSY"));
    puts("passed");
    return 0;
}
