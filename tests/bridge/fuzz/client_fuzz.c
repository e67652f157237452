/* libFuzzer harness for the frame codec and the C client's message parser. See docs/c-client.md.
 *
 * Each input is fed to the client unmodified, then split into validly framed messages so that the
 * fuzzer passes the CRC check.
 */
#include <stdlib.h>
#include <string.h>

#include "verifier.h"

#define MAX_INPUT 4096
#define CHECK(condition) ((condition) ? (void)0 : abort())

static uint8_t input[8 * MAX_INPUT];
static size_t input_size, input_index;
static uint32_t clock_ms;

static void append_bytes(vfy_writer *writer, size_t size) {
    CHECK(input_size + size <= sizeof input);
    memcpy(input + input_size, writer->bytes, size);
    input_size += size;
}

static void append_frame(const uint8_t *message, size_t size) {
    uint8_t bytes[VFY_WRITER_MIN_BYTES];
    vfy_writer writer = {bytes, sizeof bytes, append_bytes, 0, 0, 0};
    vfy_frame_start(&writer);
    while (size--) vfy_frame_put(&writer, *message++);
    vfy_frame_finish(&writer);
    append_bytes(&writer, writer.size);
}

static size_t read_port(void *user, uint8_t *bytes, size_t size, uint32_t wait_ms) {
    if (size > input_size - input_index) size = input_size - input_index;
    memcpy(bytes, input + input_index, size);
    input_index += size;
    if (!size) clock_ms += wait_ms;
    return size;
}

static size_t discard_output(void *user, const uint8_t *bytes, size_t size, uint32_t wait_ms) {
    return size;
}

static uint32_t read_clock_ms(void *user) { return clock_ms; }

static void check_round_trip(const uint8_t *data, size_t size) {
    uint8_t *message = malloc(size);
    vfy_reader reader = {message, size, 0, 0, 0, 0};
    input_size = 0;
    append_frame(data, size);
    for (size_t i = 0; i + 1 < input_size; i++) CHECK(vfy_frame_take(&reader, input[i]) == 0);
    CHECK(vfy_frame_take(&reader, input[input_size - 1]) == (long)size);
    CHECK(memcmp(message, data, size) == 0);
    free(message);
}

static void load_input(const uint8_t *data, size_t size) {
    memcpy(input, data, size);
    input_size = size;
    input_index = 0;
    for (size_t offset = 1, length; offset < size; offset += length + 1) {
        length = 2u * data[offset - 1] + (data[offset] & 1u);
        append_frame(data + offset, length < size - offset ? length : size - offset);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const uint8_t welcome[13] = {0x81, 0, 0, 0, 0, 0, 0, VFY_PROTOCOL_VERSION};
    static const int16_t samples[200];
    const vfy_port port = {NULL, read_port, discard_output, read_clock_ms, 0, 0};
    static vfy_details details;
    static uint8_t receive_buffer[600];
    vfy_grammar grammar = {"yes", 3, ""};
    const vfy_hypothesis hypothesis = {
        .text = "yes", .details = size & 2 ? &details : NULL, .upload = size & 4 ? &grammar : NULL};
    uint8_t resend[301];
    char id[VFY_ID_BYTES];
    vfy_link link;
    vfy_channel channel;
    vfy_verdict verdict;
    vfy_status status;
    if (size == 0 || size > MAX_INPUT) return 0;
    check_round_trip(data, size);

    vfy_link_init(&link, &port);
    load_input(data, size);
    vfy_connect(&link, 300);

    vfy_link_init(&link, &port);
    if (size & 8) vfy_link_set_buffer(&link, receive_buffer, sizeof receive_buffer);
    input_size = input_index = 0;
    append_frame(welcome, sizeof welcome);
    vfy_channel_open(&channel, &link, 0, resend, sizeof resend);
    vfy_begin(&channel, size & 1 ? VFY_PCM16 : VFY_ULAW);
    vfy_feed(&channel, samples, 200);
    vfy_feed(&channel, samples, 133);
    vfy_submit(&channel, &hypothesis, &verdict, 300);
    load_input(data, size);
    for (; (status = vfy_poll(&channel)) == VFY_PENDING; clock_ms += 20) {}
    CHECK(!verdict.accept || (status == VFY_OK && verdict.decision == VFY_ACCEPT));
    CHECK(memchr(verdict.model, 0, sizeof verdict.model));
    CHECK(memchr(verdict.best, 0, sizeof verdict.best));
    CHECK(memchr(verdict.digits, 0, sizeof verdict.digits));
    CHECK(!details.pool[sizeof details.pool - 1]);

    load_input(data, size);
    vfy_load_grammar(&link, (const char *)data, (uint32_t)size, id, 300);
    CHECK(memchr(id, 0, sizeof id));
    return 0;
}
