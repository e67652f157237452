/* C client of the utterance verifier. C99; no allocation, no globals and no OS calls.
 *
 * Compile vfy_codec.c and vfy_client.c, and vfy_posix.c too where there is POSIX.
 *
 *     vfy_link_init(&link, &port);                      once per socket or serial line
 *     vfy_channel_open(&channel, &link, 0, resend, sizeof resend);     once per call
 *     vfy_begin(&channel, VFY_ULAW);                    at the start of an utterance
 *     vfy_feed(&channel, samples, 160);                 as the audio arrives
 *     vfy_verify(&channel, &hypothesis, &verdict, 500);
 *     if (verdict.accept || verdict.shadow) use_hypothesis(); else reprompt();
 *
 * The caller owns all memory. A link and its channels belong to one thread at a time.
 * After any failure, verdict.accept is 0. Strings are UTF-8, and NULL means an empty string.
 */
#ifndef VFY_VERIFIER_H
#define VFY_VERIFIER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define VFY_PROTOCOL_VERSION 1

/* Capacities of vfy_verdict and vfy_details. The defaults hold a 19-digit card number in words.
 * An override must apply to every file that includes this header. */
#ifndef VFY_VERDICT_WORDS
#define VFY_VERDICT_WORDS 20
#endif
#ifndef VFY_MODEL_BYTES
#define VFY_MODEL_BYTES 50
#endif
#ifndef VFY_BEST_BYTES
#define VFY_BEST_BYTES 120
#endif
#ifndef VFY_DIGITS_BYTES
#define VFY_DIGITS_BYTES 40
#endif
#ifndef VFY_DETAILS_BYTES
#define VFY_DETAILS_BYTES 1280
#endif
#ifndef VFY_DETAILS_SLOTS
#define VFY_DETAILS_SLOTS 8
#endif
#define VFY_RANKED 5
#define VFY_ID_BYTES 26

/* ---- Results ---- */

/* Codes below 64 come from the daemon; codes from 64 originate in the client. */
#define VFY_STATUSES(X)                                                                      \
    X(VFY_OK, 0)               /* a verdict is available; it may be a rejection */          \
    X(VFY_BUSY, 1)             /* the daemon is overloaded */                               \
    X(VFY_UNKNOWN_GRAMMAR, 2)  /* never loaded, or lost in a restart: load it again */      \
    X(VFY_AUDIO_LOST, 3)       /* a lost chunk is no longer in the resend buffer */         \
    X(VFY_OUT_OF_RANGE, 4)     /* the samples are not fed yet, released, or too old */      \
    X(VFY_BAD_REQUEST, 5)      /* a limit is exceeded, or text is not valid UTF-8 */        \
    X(VFY_BAD_GRAMMAR, 6)                                                                    \
    X(VFY_NO_MODEL, 7)                                                                       \
    X(VFY_FORBIDDEN, 8)        /* this link carries only status and updates */              \
    X(VFY_BAD_VERSION, 9)                                                                    \
    X(VFY_INTERNAL, 10)                                                                      \
    X(VFY_UNKNOWN_LANGUAGE, 11) /* no model has the hypothesis's language */                \
    X(VFY_PENDING, 64)         /* poll again */                                             \
    X(VFY_TIMEOUT, 65)                                                                       \
    X(VFY_MISUSE, 66)          /* calls out of order, or an invalid argument */           \
    X(VFY_UPDATE_REJECTED, 67) /* see vfy_update.h */

#define VFY_REASONS(X)                                                                       \
    X(VFY_NOT_JUDGED, 0) X(VFY_MATCH, 1) X(VFY_UNSURE, 2) X(VFY_NO_SPEECH, 3) X(VFY_TONE, 4) \
    X(VFY_TOO_NOISY, 5) X(VFY_WORDS_MISMATCH, 6) X(VFY_EXTRA_SPEECH, 7)                      \
    X(VFY_RIVAL_BETTER, 8) X(VFY_TOO_SHORT, 9) X(VFY_EMPTY_AUDIO, 10)                        \
    X(VFY_EMPTY_HYPOTHESIS, 11) X(VFY_UNKNOWN_WORD, 12) X(VFY_NO_PHONE_TIMES, 13)            \
    X(VFY_GROUPING_ONLY, 14) X(VFY_ECHO, 15) X(VFY_UNKNOWN_SYMBOL, 16) X(VFY_OUT_OF_GRAMMAR, 17)

#define VFY_ENUMERATOR(name, value) name = value,
typedef enum { VFY_STATUSES(VFY_ENUMERATOR) VFY_STATUS_MAX = 255 } vfy_status;
typedef enum { VFY_REASONS(VFY_ENUMERATOR) VFY_REASON_MAX = 255 } vfy_reason;
typedef enum { VFY_REJECT = 0, VFY_ACCEPT = 1, VFY_CONFIRM = 2 } vfy_decision;

/* The enumerator's name, such as "VFY_BUSY", for logs. Unused, these cost no code. */
#define VFY_NAME_CASE(name, value) case value: return #name;
static inline const char *vfy_status_name(unsigned status) {
    switch (status) { VFY_STATUSES(VFY_NAME_CASE) default: return "?"; }
}
static inline const char *vfy_reason_name(unsigned reason) {
    switch (reason) { VFY_REASONS(VFY_NAME_CASE) default: return "?"; }
}

/* Confidences are probabilities in 1/65,536. A string that does not fit is empty. */
typedef struct {
    uint8_t accept;   /* 1 for VFY_ACCEPT alone */
    uint8_t shadow;   /* use the hypothesis regardless. After a timeout, the last value received */
    uint8_t decision; /* a vfy_decision */
    uint8_t reason;   /* a vfy_reason */
    uint8_t truncated; /* 1: a string or list here, or in vfy_details, did not fit */
    uint16_t confidence;
    uint16_t best_confidence;
    int16_t score; /* log odds in 1/256 nat, as is the threshold */
    int16_t threshold;
    uint16_t word_count; /* word_confidence holds the first VFY_VERDICT_WORDS of them */
    uint16_t word_confidence[VFY_VERDICT_WORDS];
    char model[VFY_MODEL_BYTES];
    char digits[VFY_DIGITS_BYTES]; /* `best` as digits, if it is a number */
    char best[VFY_BEST_BYTES];     /* the best-ranked of the hypothesis and its competitors */
    char number[VFY_DIGITS_BYTES]; /* the digits alone, ready to dial; empty if ambiguous */
} vfy_verdict;

typedef struct {
    const char *text;  /* a word, a ranked hypothesis, a group's words, or a slot's name */
    const char *value; /* slots only: JSON */
    uint16_t confidence;
    uint8_t guessed; /* words only: the pronunciation is predicted from the spelling */
} vfy_item;

enum { VFY_NO_GRAMMAR = 0, VFY_IN_GRAMMAR = 1, VFY_NOT_IN_GRAMMAR = 2, VFY_NO_LEVEL = 0x7FFF };

/* The rest of a verdict, for a hypothesis that sets `details`; see vfy_link_set_buffer. The strings
 * point into `pool`, and are valid only with VFY_OK. */
typedef struct {
    const char *detail;                               /* such as a symbol that cannot be spoken */
    const char *interpretation, *best_interpretation; /* JSON; "null" if there is none */
    uint8_t in_grammar;
    int16_t speech_level; /* in 1/100 dBFS, or VFY_NO_LEVEL */
    uint16_t word_count, ranked_count, group_count, slot_count, pool_size;
    vfy_item words[VFY_VERDICT_WORDS], ranked[VFY_RANKED], groups[VFY_VERDICT_WORDS];
    vfy_item slots[VFY_DETAILS_SLOTS];
    char pool[VFY_DETAILS_BYTES];
} vfy_details;

/* A grammar that the client uploads whenever the daemon lacks it, as after a restart. Set `source`
 * and `size`, zero `id`, and keep it valid for as long as the link is. */
typedef struct {
    const char *source;
    uint32_t size;
    char id[VFY_ID_BYTES];
} vfy_grammar;

/* ---- The hypothesis. Zero it, then set the available fields; only `text` is required. ---- */

/* Bits of `has`: a numeric field is valid only if its bit is set. */
enum { VFY_HAS_START = 1, VFY_HAS_END = 2, VFY_HAS_TIMES = 3, VFY_HAS_SCORE = 4, VFY_HAS_LEVEL = 8 };

typedef struct {
    const char *phone;
    uint8_t has;
    int32_t start_ms, end_ms; /* from the hypothesis's first sample */
} vfy_phone;

typedef struct {
    const char *word;
    uint8_t has;
    int32_t start_ms, end_ms;
    int32_t confidence; /* in 1/10,000, with VFY_HAS_SCORE */
    const vfy_phone *phones;
    uint16_t phone_count;
} vfy_word;

typedef struct {
    const char *text;
    uint8_t has;
    int32_t score; /* in 1/100, higher is better, with VFY_HAS_SCORE */
} vfy_alternative;

typedef struct {
    const char *text;
    const char *grammar;   /* a preloaded or "builtin:" name, or an id from vfy_load_grammar */
    const char *context;   /* the prompt, for a model with settings per prompt */
    const char *decoder;   /* the name of the decoder that produced the scores */
    uint32_t first_sample; /* counted from vfy_begin, and within the last 60 s */
    uint32_t sample_count; /* 0: up to the last sample fed */
    uint8_t release;       /* 1: no later hypothesis starts before this one's end */
    uint8_t has;
    int32_t confidence; /* in 1/10,000, with VFY_HAS_SCORE */
    const vfy_word *words;
    const vfy_alternative *nbest;
    uint16_t word_count, nbest_count;
    vfy_grammar *upload;             /* replaces `grammar` */
    vfy_details *details;            /* receives the rest of the verdict */
    const char *call_id, *caller_id; /* a new call_id resets the caller's level */
    int16_t caller_level;            /* in 1/100 dBFS, with VFY_HAS_LEVEL */
    const char *language; /* such as "es-MX"; without it, the grammar's or the daemon's default */
} vfy_hypothesis;

/* ---- I/O callbacks, supplied by the caller ---- */

typedef struct {
    void *user;
    /* Returns the number of bytes read, or 0 on error. Waits at most wait_ms for the first. */
    size_t (*read)(void *user, uint8_t *bytes, size_t size, uint32_t wait_ms);
    /* Returns the number of bytes written. Waits at most wait_ms for buffer space. A short write
     * corrupts the frame, which is then retransmitted. */
    size_t (*write)(void *user, const uint8_t *bytes, size_t size, uint32_t wait_ms);
    /* Milliseconds from any origin. It may wrap. */
    uint32_t (*now_ms)(void *user);
    uint16_t retry_ms;    /* request retransmission interval; 0 means 100 */
    uint16_t patience_ms; /* I/O timeout of vfy_begin and vfy_feed; 0: non-blocking */
} vfy_port;

/* ---- Framing, shared with the daemon. A decoder needs none of this directly. ---- */

enum { VFY_CRC_BYTES = 4, VFY_WRITER_MIN_BYTES = 258 };

/* Encodes one frame into `bytes`. When the buffer is full, completed blocks go to `flush`. */
typedef struct vfy_writer {
    uint8_t *bytes;
    size_t capacity; /* at least VFY_WRITER_MIN_BYTES */
    void (*flush)(struct vfy_writer *writer, size_t size);
    size_t size, code_index;
    uint32_t crc;
} vfy_writer;

void vfy_frame_start(vfy_writer *writer);
void vfy_frame_put(vfy_writer *writer, uint8_t byte);
void vfy_frame_finish(vfy_writer *writer); /* the rest of the frame is bytes[0..size) */

/* Validates frames of any length and stores the first `capacity` bytes. Zero-initialise it. */
typedef struct {
    uint8_t *bytes;
    size_t capacity, size;
    uint32_t crc;
    uint8_t code, remaining;
} vfy_reader;

/* Consumes one received byte. Returns the number of message bytes in reader->bytes at the end of
 * a valid frame, -1 at the end of a corrupt frame, and 0 otherwise. */
long vfy_frame_take(vfy_reader *reader, uint8_t byte);

/* ---- State. Allocate it anywhere and do not move it. The fields are private. ---- */

typedef enum { VFY_ULAW = 1, VFY_ALAW = 2, VFY_PCM16 = 3 } vfy_encoding;

typedef struct vfy_channel {
    struct vfy_link *link;
    struct vfy_channel *next;
    uint8_t encoding, status;
    uint16_t number, request;
    uint8_t *resend;
    uint32_t resend_size, resend_head;
    uint32_t serial, fed_count, sample_count, request_sent_at, deadline;
    const vfy_hypothesis *hypothesis;
    vfy_verdict *verdict;
} vfy_channel;

typedef struct vfy_link {
    vfy_writer writer;
    uint8_t handshake, shadow, blocking, stalled, drop_frame, load_status;
    uint32_t wait_ms, deadline, hello_sent_at, first_tag, serial, load_serial, load_offset;
    uint32_t load_size, load_sent_offset, load_sent_at;
    const char *load_source;
    char *load_id;
    vfy_channel *channels;
    vfy_port port;
    vfy_reader reader;
    uint8_t transmit_buffer[VFY_WRITER_MIN_BYTES];
    /* Longer than any message that fits in a vfy_verdict, so a full buffer means truncation. */
    uint8_t receive_buffer[28 + 2 * VFY_VERDICT_WORDS + VFY_MODEL_BYTES + 2 * VFY_DIGITS_BYTES +
                           VFY_BEST_BYTES];
} vfy_link;

/* ---- Life cycle. Timeouts are below 2^31 ms. ---- */

/* Copies `port`. Performs no I/O: the handshake takes place on first use. */
void vfy_link_init(vfy_link *link, const vfy_port *port);

/* Replaces the receive buffer, before the link's first use. A verdict with details needs about
 * VFY_DETAILS_BYTES + 256 bytes. */
void vfy_link_set_buffer(vfy_link *link, uint8_t *bytes, size_t size);

/* Performs the handshake, unless it is complete. Optional, but audio fed before the handshake
 * completes must fit in the resend buffer. */
vfy_status vfy_connect(vfy_link *link, uint32_t timeout_ms);

/* Uploads a grammar of any format and waits until it is compiled. `id` is then valid on every link
 * to that daemon, until VFY_UNKNOWN_GRAMMAR. On failure, `id` matches no grammar. Given the fields
 * of a vfy_grammar, it spares the first hypothesis the upload. */
vfy_status vfy_load_grammar(vfy_link *link, const char *source, uint32_t size,
                            char id[VFY_ID_BYTES], uint32_t timeout_ms);

/* Attaches a channel to a link. `number` must be unique among the link's open channels. `resend`
 * buffers the latest audio for retransmission; it may be NULL if resend_size is 0. The link uses
 * `channel` and `resend` until vfy_channel_close. */
vfy_status vfy_channel_open(vfy_channel *channel, vfy_link *link, uint16_t number, void *resend,
                            uint32_t resend_size);
void vfy_channel_close(vfy_channel *channel);

/* Starts a stream of 8 kHz audio, one utterance or a whole call, and discards the previous one.
 * Waits at most min(patience_ms, retry_ms) for an incomplete handshake. */
vfy_status vfy_begin(vfy_channel *channel, vfy_encoding encoding);

/* Sends samples: bytes for G.711, int16_t in host byte order for VFY_PCM16. They are not
 * needed after the call. Transmission errors are reported by vfy_verify, not here. */
vfy_status vfy_feed(vfy_channel *channel, const void *samples, uint32_t count);

/* Requests a verdict and waits for it, at most timeout_ms. The stream stays open. */
vfy_status vfy_verify(vfy_channel *channel, const vfy_hypothesis *hypothesis, vfy_verdict *verdict,
                      uint32_t timeout_ms);

/* Non-blocking vfy_verify: call vfy_poll until it returns a status other than VFY_PENDING.
 * Until then, `hypothesis`, all that it points to and `verdict` must remain valid, and vfy_feed
 * may be called. A channel has one request at a time: a new one replaces it. */
vfy_status vfy_submit(vfy_channel *channel, const vfy_hypothesis *hypothesis, vfy_verdict *verdict,
                      uint32_t timeout_ms);
vfy_status vfy_poll(vfy_channel *channel);

/* Ends the stream and any pending request, and releases the daemon's audio buffer. */
void vfy_cancel(vfy_channel *channel);

/* ---- POSIX port (vfy_posix.c) ---- */

typedef struct {
    int fd; /* for poll(): -1 while the daemon or device is unavailable, and it may change */
    long baud; /* 0 for a socket */
    char path[256];
} vfy_posix;

/* Fills in `port` for "unix:PATH" or "DEVICE[:BAUD]". Returns 0, or -1 with errno set. Unless errno
 * is EINVAL, the port is still usable: it reopens the path on demand. A serial port is locked with
 * flock(); EWOULDBLOCK means that another program holds it. */
int vfy_posix_open(vfy_posix *posix, const char *address, vfy_port *port);
void vfy_posix_close(vfy_posix *posix);

#ifdef __cplusplus
}
#endif
#endif
