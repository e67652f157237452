/* Decodes a recording with PocketSphinx, streams it to the daemon, and verifies the hypothesis.
 * Exits 0 on accept, 1 on any other verdict, and 2 on an error.
 *
 *     verifier export-c vfy
 *     cc -I vfy examples/pocketsphinx_call.c vfy/vfy_*.c -o pocketsphinx_call \
 *         $(pkg-config --cflags --libs pocketsphinx)
 *     sox examples/audio/yes.wav -r 8000 -c 1 -t ul - |
 *         ./pocketsphinx_call unix:/tmp/verifier.sock examples/call.gram
 */
#include <pocketsphinx.h>
#include <sphinxbase/err.h>
#include <stdio.h>

#include "verifier.h"

#ifndef SPHINX_MODELS
#define SPHINX_MODELS "/usr/share/pocketsphinx/model/en-us"
#endif
#define CHUNK_SAMPLES 160 /* 20 ms */
#define LOAD_TIMEOUT_MS 30000
/* A file is fed faster than a serial line transmits it. A live call needs a far shorter timeout. */
#define VERDICT_TIMEOUT_MS 5000

static int report_error(const char *subject, const char *message) {
    fprintf(stderr, "%s: %s\n", subject, message);
    return 2;
}

static int ulaw_to_linear(uint8_t byte) {
    int code = byte ^ 0xFF, magnitude = (((code & 15) * 8 + 132) << (code >> 4 & 7)) - 132;
    return code & 0x80 ? -magnitude : magnitude;
}

/* The decoder's acoustic model expects 16 kHz, so upsample by linear interpolation. */
static void decode_chunk(ps_decoder_t *decoder, const uint8_t *ulaw, size_t count, int *previous) {
    int16_t upsampled[2 * CHUNK_SAMPLES];
    size_t i;
    for (i = 0; i < count; i++) {
        int sample = ulaw_to_linear(ulaw[i]);
        upsampled[2 * i] = (int16_t)((*previous + sample) / 2);
        upsampled[2 * i + 1] = (int16_t)sample;
        *previous = sample;
    }
    ps_process_raw(decoder, upsampled, 2 * count, FALSE, FALSE);
}

static vfy_status load_grammar(vfy_link *link, const char *path, char *id) {
    static char source[1 << 20];
    FILE *file = fopen(path, "rb");
    size_t size;
    if (!file) return VFY_BAD_GRAMMAR;
    size = fread(source, 1, sizeof source, file);
    fclose(file);
    if (size == sizeof source) return VFY_BAD_GRAMMAR;
    return vfy_load_grammar(link, source, (uint32_t)size, id, LOAD_TIMEOUT_MS);
}

int main(int argc, char **argv) {
    static uint8_t resend[8192];
    uint8_t chunk[CHUNK_SAMPLES];
    char grammar[VFY_ID_BYTES];
    vfy_posix posix;
    vfy_port port;
    vfy_link link;
    vfy_channel channel;
    vfy_hypothesis hypothesis = {0};
    vfy_verdict verdict;
    vfy_status status;
    cmd_ln_t *config;
    ps_decoder_t *decoder;
    size_t count;
    int previous = 0;

    if (argc != 3)
        return report_error("usage", "pocketsphinx_call ADDRESS GRAMMAR.jsgf < AUDIO.ulaw");
    err_set_logfp(NULL);
    config = cmd_ln_init(NULL, ps_args(), TRUE, "-hmm", SPHINX_MODELS "/en-us", "-dict",
                         SPHINX_MODELS "/cmudict-en-us.dict", "-jsgf", argv[2], NULL);
    decoder = ps_init(config);
    if (!decoder) return report_error(argv[2], "PocketSphinx cannot start with this grammar");

    if (vfy_posix_open(&posix, argv[1], &port)) {
        perror(argv[1]);
        return 2;
    }
    vfy_link_init(&link, &port);
    status = load_grammar(&link, argv[2], grammar);
    if (status != VFY_OK) return report_error(argv[2], vfy_status_name(status));
    vfy_channel_open(&channel, &link, 0, resend, sizeof resend);

    vfy_begin(&channel, VFY_ULAW);
    ps_start_utt(decoder);
    while ((count = fread(chunk, 1, sizeof chunk, stdin)) > 0) {
        vfy_feed(&channel, chunk, (uint32_t)count);
        decode_chunk(decoder, chunk, count, &previous);
    }
    ps_end_utt(decoder);

    hypothesis.text = ps_get_hyp(decoder, NULL);
    hypothesis.grammar = grammar;
    status = vfy_verify(&channel, &hypothesis, &verdict, VERDICT_TIMEOUT_MS);
    if (status == VFY_OK)
        printf("\"%s\": %s (%s, confidence %.3f, model %s)\n",
               hypothesis.text ? hypothesis.text : "", verdict.accept ? "accept" : "not accepted",
               vfy_reason_name(verdict.reason), verdict.confidence / 65536.0, verdict.model);

    vfy_channel_close(&channel);
    vfy_posix_close(&posix);
    ps_free(decoder);
    cmd_ln_free_r(config);
    return status == VFY_OK ? !verdict.accept : report_error(argv[1], vfy_status_name(status));
}
