/* The updater sits between a link and its port, so the core has no code for it. It counts written
 * bytes to estimate the transmit backlog, and decodes received bytes for its own responses.
 *
 * A request is retransmitted with the same tag. A repeated command fails as out of sequence, and
 * the operation then restarts from the gateway's state. See docs/update-protocol.md.
 */
#include "vfy_update.h"

enum { STATUS_PART = 0x08, UPDATE_PART, FAILURE = 0x84, UPDATE_REPLY = 0x87, STATUS_PART_REPLY };
enum { STATE = 1, BEGIN, WRITE, ACTIVATE, CONFIRM, ROLLBACK }; /* request types, and also steps */
enum { NEXT_RANGE = ROLLBACK + 1, CHECK_ACTIVE, FORWARD, CHECK_SERVING, GET_STATUS }; /* steps */
enum { RESPONSE_OK = 1, OUT_OF_SEQUENCE = 3 };

enum { HEADER_BYTES = 7, FAILURE_BYTES = 6, CHUNK_HEADER_BYTES = 9, STATE_BYTES = 49 };
enum { COMMAND_FIELD_BYTES = VFY_COMMAND_BYTES - VFY_SIGNATURE_BYTES };
enum { TABLE_HEADER_BYTES = 12, ENTRY_BYTES = 52, NAME_BYTES = 16, SIGNATURE_SECTION_BYTES = 105 };
enum { MAX_SECTIONS = 32, MAX_ACTIVATIONS = 3, DEFAULT_TRIAL_SECONDS = 600 };

#define PART_BYTES 128   /* a frame of 13 ms at 115200 baud */
#define CHUNK_BYTES 2048 /* a lost part costs one chunk */
#define RETRY_MS 1000
#define SERVING_POLL_MS 100
/* 8N1, plus 4% for a slow UART clock. A line transmits `baud` millibits per millisecond. */
#define MILLIBITS_PER_BYTE 10400UL
/* A part is sent only behind at most this backlog: 20 ms at 115200 baud, or one audio frame. */
#define SEND_BACKLOG (230 * MILLIBITS_PER_BYTE)
#define MAX_BACKLOG_BYTES 8192

static uint32_t min_u32(uint32_t a, uint32_t b) { return a < b ? a : b; }

/* Copies zeros if `source` is NULL. Volatile, or the compiler calls the C library. */
static void copy_bytes(void *target, const void *source, size_t size) {
    size_t i;
    for (i = 0; i < size; i++)
        ((volatile uint8_t *)target)[i] = source ? ((const uint8_t *)source)[i] : 0;
}

static int is_equal(const void *a, const void *b, size_t size) {
    while (size--)
        if (((const uint8_t *)a)[size] != ((const uint8_t *)b)[size]) return 0;
    return 1;
}

static uint32_t load_u32(const uint8_t *bytes) {
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

static void store_u32(uint8_t *bytes, uint32_t value) {
    int i;
    for (i = 0; i < 4; i++, value >>= 8) bytes[i] = (uint8_t)value;
}

static void finish_operation(vfy_updater *updater, unsigned status, const char *error) {
    updater->status = (uint8_t)status;
    updater->error = error;
    updater->is_listening = 0;
    if (status != VFY_OK && updater->json_capacity) updater->json[0] = 0;
}

/* ---- The link's port ---- */

static uint32_t read_clock(void *user) {
    vfy_updater *updater = user;
    return updater->port.now_ms(updater->port.user);
}

static int has_elapsed(vfy_updater *updater, uint32_t time) {
    return !((read_clock(updater) - time) >> 31);
}

static uint32_t estimate_backlog(vfy_updater *updater) {
    uint32_t now = read_clock(updater), elapsed_ms = now - updater->drained_at;
    updater->drained_at = now;
    for (; elapsed_ms && updater->backlog_millibits; elapsed_ms--)
        updater->backlog_millibits -= min_u32(updater->backlog_millibits, updater->baud);
    return updater->backlog_millibits;
}

static size_t write_port(void *user, const uint8_t *bytes, size_t size, uint32_t wait_ms) {
    vfy_updater *updater = user;
    size = updater->port.write(updater->port.user, bytes, size, wait_ms);
    if (updater->baud)
        updater->backlog_millibits =
            min_u32((uint32_t)(estimate_backlog(updater) + size * MILLIBITS_PER_BYTE),
                    MAX_BACKLOG_BYTES * MILLIBITS_PER_BYTE);
    return size;
}

/* Stops listening at the response, which then stays in receive_buffer. */
static size_t read_port(void *user, uint8_t *bytes, size_t size, uint32_t wait_ms) {
    vfy_updater *updater = user;
    const uint8_t *message = updater->receive_buffer;
    unsigned expected_kind = updater->step >= CHECK_SERVING ? STATUS_PART_REPLY : UPDATE_REPLY;
    size_t i;
    size = updater->port.read(updater->port.user, bytes, size, wait_ms);
    for (i = 0; i < size && updater->is_listening; i++) {
        long message_size = vfy_frame_take(&updater->reader, bytes[i]);
        if (message_size >= HEADER_BYTES && load_u32(message + 3) == updater->tag &&
            (message[0] == expected_kind || message[0] == FAILURE)) {
            updater->message_size = (uint32_t)message_size;
            updater->is_listening = 0;
        }
    }
    return size;
}

/* ---- The package ---- */

/* SHA-256 (FIPS 180-4) of under 512 MiB. Commands name a model by this digest. */
typedef struct {
    uint32_t state[8], words[16], size;
} sha256;

static uint32_t rotate_right(uint32_t value, int count) {
    return value >> count | value << (32 - count);
}

static void compress_block(sha256 *hash) {
    static const uint32_t round_constants[64] = {
        0x428A2F98, 0x71374491, 0xB5C0FBCF, 0xE9B5DBA5, 0x3956C25B, 0x59F111F1, 0x923F82A4,
        0xAB1C5ED5, 0xD807AA98, 0x12835B01, 0x243185BE, 0x550C7DC3, 0x72BE5D74, 0x80DEB1FE,
        0x9BDC06A7, 0xC19BF174, 0xE49B69C1, 0xEFBE4786, 0x0FC19DC6, 0x240CA1CC, 0x2DE92C6F,
        0x4A7484AA, 0x5CB0A9DC, 0x76F988DA, 0x983E5152, 0xA831C66D, 0xB00327C8, 0xBF597FC7,
        0xC6E00BF3, 0xD5A79147, 0x06CA6351, 0x14292967, 0x27B70A85, 0x2E1B2138, 0x4D2C6DFC,
        0x53380D13, 0x650A7354, 0x766A0ABB, 0x81C2C92E, 0x92722C85, 0xA2BFE8A1, 0xA81A664B,
        0xC24B8B70, 0xC76C51A3, 0xD192E819, 0xD6990624, 0xF40E3585, 0x106AA070, 0x19A4C116,
        0x1E376C08, 0x2748774C, 0x34B0BCB5, 0x391C0CB3, 0x4ED8AA4A, 0x5B9CCA4F, 0x682E6FF3,
        0x748F82EE, 0x78A5636F, 0x84C87814, 0x8CC70208, 0x90BEFFFA, 0xA4506CEB, 0xBEF9A3F7,
        0xC67178F2,
    };
    uint32_t v[8], *w = hash->words;
    unsigned i, j;
    copy_bytes(v, hash->state, sizeof v);
    for (i = 0; i < 64; i++) {
        uint32_t a = v[0], e = v[4], x = w[(i + 1) & 15], y = w[(i + 14) & 15], sum, mix;
        if (i >= 16)
            w[i & 15] += (rotate_right(x, 7) ^ rotate_right(x, 18) ^ x >> 3) + w[(i + 9) & 15] +
                         (rotate_right(y, 17) ^ rotate_right(y, 19) ^ y >> 10);
        sum = v[7] + (rotate_right(e, 6) ^ rotate_right(e, 11) ^ rotate_right(e, 25)) +
              ((e & v[5]) ^ (~e & v[6])) + round_constants[i] + w[i & 15];
        mix = (rotate_right(a, 2) ^ rotate_right(a, 13) ^ rotate_right(a, 22)) +
              ((a & v[1]) ^ (a & v[2]) ^ (v[1] & v[2]));
        for (j = 7; j; j--) ((volatile uint32_t *)v)[j] = v[j - 1];
        v[4] += sum;
        v[0] = sum + mix;
    }
    for (i = 0; i < 8; i++) hash->state[i] += v[i];
}

static void start_hash(sha256 *hash) {
    static const uint32_t initial_state[8] = {
        0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A,
        0x510E527F, 0x9B05688C, 0x1F83D9AB, 0x5BE0CD19,
    };
    copy_bytes(hash, NULL, sizeof *hash);
    copy_bytes(hash->state, initial_state, sizeof initial_state);
}

static void update_hash(sha256 *hash, const uint8_t *bytes, size_t size) {
    while (size--) {
        uint32_t *word = &hash->words[hash->size >> 2 & 15];
        *word = *word << 8 | *bytes++;
        if (++hash->size % 64 == 0) compress_block(hash);
    }
}

static void finish_hash(sha256 *hash, uint8_t *digest) {
    uint32_t bit_count = hash->size * 8;
    uint8_t padding = 0x80;
    unsigned i;
    for (i = 0; i == 0 || hash->size % 64 != 56; i++, padding = 0) update_hash(hash, &padding, 1);
    hash->words[14] = 0;
    hash->words[15] = bit_count;
    compress_block(hash);
    for (i = 0; i < VFY_DIGEST_BYTES; i++)
        digest[i] = (uint8_t)(hash->state[i >> 2] >> (24 - 8 * (i & 3)));
}

static int read_package(vfy_updater *updater, uint32_t offset, uint8_t *bytes, uint32_t size) {
    if (updater->package->read(updater->package->user, offset, bytes, size) == size) return 1;
    finish_operation(updater, VFY_UPDATE_REJECTED, "the package is truncated or unreadable");
    return 0;
}

/* Computes the digest and locates the signature. The gateway validates the rest. */
static void read_section_table(vfy_updater *updater) {
    static const char signature_name[NAME_BYTES] = "signature";
    uint8_t entry[ENTRY_BYTES];
    uint32_t i, section_count, offset;
    sha256 hash;
    if (!read_package(updater, 0, entry, TABLE_HEADER_BYTES)) return;
    section_count = load_u32(entry + 8) >> 16;
    if (!is_equal(entry, "UVMODEL", 8) || section_count > MAX_SECTIONS) {
        finish_operation(updater, VFY_UPDATE_REJECTED, "the package is not a model file");
        return;
    }
    updater->table_size = TABLE_HEADER_BYTES + section_count * ENTRY_BYTES + VFY_DIGEST_BYTES;
    updater->signature_offset = 0;
    entry[10]--; /* the digest's section count excludes the signature */
    start_hash(&hash);
    update_hash(&hash, entry, TABLE_HEADER_BYTES);
    for (i = 0, offset = updater->table_size; i < section_count; i++) {
        if (!read_package(updater, TABLE_HEADER_BYTES + i * ENTRY_BYTES, entry, ENTRY_BYTES))
            return;
        if (is_equal(entry, signature_name, NAME_BYTES)) updater->signature_offset = offset;
        else update_hash(&hash, entry, ENTRY_BYTES);
        offset += load_u32(entry + NAME_BYTES);
    }
    finish_hash(&hash, updater->target_digest);
    if (!updater->signature_offset)
        finish_operation(updater, VFY_UPDATE_REJECTED, "the package is not signed");
}

/* ---- Requests. An update request is `head`, followed by bytes of the package. ---- */

static void pack_command(vfy_updater *updater) {
    static const char domain[] = "UV-ORDER-1";
    const vfy_package *package = updater->package;
    const vfy_signer *signer = updater->signer;
    uint8_t *command = updater->command, message[sizeof domain + COMMAND_FIELD_BYTES];
    if (package) {
        command[1] = package->force != 0;
        store_u32(command + 2,
                  package->trial_seconds ? package->trial_seconds : DEFAULT_TRIAL_SECONDS);
    }
    copy_bytes(command + 6, updater->challenge, sizeof updater->challenge);
    copy_bytes(command + 22, updater->target_digest, VFY_DIGEST_BYTES);
    if (!signer) return;
    copy_bytes(command + 54, signer->public_key, VFY_KEY_BYTES);
    copy_bytes(message, domain, sizeof domain);
    copy_bytes(message + sizeof domain, command, COMMAND_FIELD_BYTES);
    signer->sign(signer->user, message, sizeof message, command + COMMAND_FIELD_BYTES);
}

static void schedule_request(vfy_updater *updater, uint32_t delay_ms) {
    updater->send_at = read_clock(updater) + delay_ms;
    updater->sent_size = updater->message_size = 0;
}

static void start_step(vfy_updater *updater, unsigned step) {
    uint8_t *command = updater->command;
    uint32_t head_size = 1, body_size = 0;
    updater->step = (uint8_t)step;
    copy_bytes(command, NULL, VFY_COMMAND_BYTES);
    command[0] = step <= ROLLBACK ? (uint8_t)step : STATE;
    if (step == WRITE) {
        copy_bytes(command + 1, updater->target_digest, 4);
        store_u32(command + 5, updater->offset);
        head_size = CHUNK_HEADER_BYTES;
        body_size = min_u32(updater->range_end - updater->offset, CHUNK_BYTES);
    } else if (command[0] != STATE) {
        pack_command(updater);
        head_size = VFY_COMMAND_BYTES;
        if (step == BEGIN) body_size = updater->table_size + SIGNATURE_SECTION_BYTES;
    } else {
        copy_bytes(command + 1, updater->language, updater->language_size);
        head_size += updater->language_size;
    }
    updater->head = command;
    updater->head_size = head_size;
    updater->request_size = head_size + body_size;
    updater->response_size = 0;
    updater->is_listening = 0; /* until send_part allocates a tag */
    schedule_request(updater, 0);
}

/* Copies the next bytes of the update request to `part`. Returns their number, or 0 on error. */
static uint32_t read_part(vfy_updater *updater, uint8_t *part) {
    uint32_t offset = updater->sent_size;
    uint32_t size = min_u32(updater->request_size - offset, PART_BYTES);
    if (offset < updater->head_size) {
        size = min_u32(size, updater->head_size - offset);
        copy_bytes(part, updater->head + offset, size);
        return size;
    }
    offset -= updater->head_size;
    if (updater->step == WRITE) offset += updater->offset;
    else if (offset < updater->table_size) size = min_u32(size, updater->table_size - offset);
    else offset += updater->signature_offset - updater->table_size;
    return read_package(updater, offset, part, size) ? size : 0;
}

static void put_uint(vfy_link *link, uint32_t value, int size) {
    for (; size--; value >>= 8) vfy_frame_put(&link->writer, (uint8_t)value);
}

static void send_part(vfy_updater *updater) {
    vfy_link *link = updater->idle_channel.link;
    int is_status = updater->step >= CHECK_SERVING;
    uint8_t part[PART_BYTES];
    uint32_t i, size = is_status ? 0 : read_part(updater, part);
    if (updater->status != VFY_PENDING) return;
    /* All parts of a status have one tag. */
    if (!updater->is_listening && !(is_status && updater->response_size))
        updater->tag = link->first_tag + link->serial++;
    updater->is_listening = 1;
    link->drop_frame = 0;
    vfy_frame_start(&link->writer);
    put_uint(link, is_status ? STATUS_PART : UPDATE_PART, 3);
    put_uint(link, updater->tag, 4);
    if (!is_status) put_uint(link, updater->request_size, 4);
    put_uint(link, is_status ? updater->response_size : updater->sent_size, 4);
    for (i = 0; i < size; i++) put_uint(link, part[i], 1);
    for (i = 0; is_status && i < updater->language_size; i++)
        put_uint(link, updater->language[i], 1);
    vfy_frame_finish(&link->writer);
    link->writer.flush(&link->writer, link->writer.size);
    updater->sent_size += size;
    if (is_status || updater->sent_size == updater->request_size)
        schedule_request(updater, RETRY_MS);
}

/* ---- Responses ---- */

static void extend_deadline(vfy_updater *updater) {
    updater->deadline = read_clock(updater) + updater->timeout_ms;
}

/* Sends the command for the model that was first active, so that a retry cannot apply it twice. */
static void continue_command(vfy_updater *updater) {
    int is_same_model;
    if (!updater->has_target) {
        updater->has_target = 1;
        updater->was_on_trial = updater->on_trial;
        copy_bytes(updater->target_digest, updater->digest, VFY_DIGEST_BYTES);
    }
    is_same_model = is_equal(updater->digest, updater->target_digest, VFY_DIGEST_BYTES);
    if (updater->command_type == CONFIRM
            ? is_same_model && updater->was_on_trial && !updater->on_trial
            : !is_same_model || updater->was_on_trial != updater->on_trial)
        finish_operation(updater, VFY_OK, ""); /* the command's response was lost */
    else start_step(updater, updater->command_type);
}

static void handle_state(vfy_updater *updater, const uint8_t *state, uint32_t size) {
    unsigned step = updater->step;
    copy_bytes(updater->challenge, state, sizeof updater->challenge);
    copy_bytes(updater->digest, state + sizeof updater->challenge, VFY_DIGEST_BYTES);
    updater->on_trial = state[STATE_BYTES - 1];
    if (step == CONFIRM || step == ROLLBACK) {
        finish_operation(updater, VFY_OK, "");
    } else if (step == STATE) {
        if (updater->package) start_step(updater, BEGIN);
        else continue_command(updater);
    } else if (step == ACTIVATE || step == CHECK_ACTIVE) {
        if (step == ACTIVATE) extend_deadline(updater);
        if (is_equal(updater->digest, updater->target_digest, VFY_DIGEST_BYTES))
            start_step(updater, CHECK_SERVING);
        else finish_operation(updater, VFY_UPDATE_REJECTED, "the gateway reverted the model");
    } else if (size >= STATE_BYTES + 8) {
        updater->offset = load_u32(state + STATE_BYTES);
        updater->range_end = load_u32(state + STATE_BYTES + 4);
        start_step(updater, WRITE);
    } else {
        updater->activation_count++;
        start_step(updater, ACTIVATE);
    }
}

static void handle_update_reply(vfy_updater *updater, const uint8_t *response, uint32_t size) {
    if (updater->step == FORWARD) {
        updater->response = response;
        updater->response_size = size;
        finish_operation(updater, VFY_OK, "");
    } else if (response[0] == OUT_OF_SEQUENCE && updater->activation_count < MAX_ACTIVATIONS) {
        start_step(updater, STATE);
    } else if (response[0] != RESPONSE_OK) {
        finish_operation(updater, VFY_UPDATE_REJECTED, (const char *)response + 2);
    } else if (updater->step == WRITE) {
        extend_deadline(updater);
        updater->offset += updater->request_size - CHUNK_HEADER_BYTES;
        start_step(updater, updater->offset < updater->range_end ? WRITE : NEXT_RANGE);
    } else if (size >= 2 + STATE_BYTES) {
        handle_state(updater, response + 2, size - 2);
    } else {
        finish_operation(updater, VFY_INTERNAL, "the state response is truncated");
    }
}

/* The status starts with {"model":"NAME@DIGEST"," where DIGEST is 8 hex digits. NAME may span
 * parts, so the latest bytes are kept in json_window. */
static void check_serving_model(vfy_updater *updater, const uint8_t *json, uint32_t size) {
    uint8_t *window = updater->json_window;
    unsigned i, is_serving = 1;
    do {
        if (!size--) return;
        copy_bytes(window, window + 1, 10);
        window[10] = *json++;
    } while (!is_equal(window + 9, ",\"", 2));
    for (i = 0; i < 8; i++) {
        unsigned digit = updater->target_digest[i >> 1] >> (i & 1 ? 0 : 4) & 15;
        is_serving &= window[i] == "0123456789abcdef"[digit];
    }
    if (is_serving) {
        finish_operation(updater, VFY_OK, "");
    } else {
        start_step(updater, CHECK_ACTIVE);
        schedule_request(updater, SERVING_POLL_MS);
    }
}

static void handle_status_part(vfy_updater *updater, const uint8_t *body, uint32_t size) {
    uint32_t total_size = load_u32(body), offset = load_u32(body + 4);
    /* Offset 0 starts a new snapshot, as after a daemon restart. Others may be duplicates. */
    if ((offset && offset != updater->response_size) || offset > total_size) return;
    size = min_u32(size, total_size - offset);
    updater->response_size = offset + size;
    if (updater->step == CHECK_SERVING) {
        check_serving_model(updater, body + 8, size);
    } else if (total_size >= updater->json_capacity) {
        updater->response_size = total_size;
        finish_operation(updater, VFY_OUT_OF_RANGE, "the status is larger than its buffer");
    } else {
        copy_bytes(updater->json + offset, body + 8, size);
        updater->json[offset + size] = 0;
        if (offset + size == total_size) finish_operation(updater, VFY_OK, "");
    }
}

static void handle_message(vfy_updater *updater) {
    uint8_t kind = updater->receive_buffer[0], *body = updater->receive_buffer + HEADER_BYTES;
    uint32_t size = updater->message_size - HEADER_BYTES;
    body[size] = 0; /* terminates an error message */
    schedule_request(updater, 0);
    if (kind == FAILURE && size >= FAILURE_BYTES && body[3] != VFY_OK && body[3] < VFY_PENDING)
        finish_operation(updater, body[3], (const char *)body + FAILURE_BYTES);
    else if (kind == UPDATE_REPLY && size >= 2) handle_update_reply(updater, body, size);
    else if (kind == STATUS_PART_REPLY && size >= 8) handle_status_part(updater, body, size - 8);
    else finish_operation(updater, VFY_INTERNAL, "the response is malformed");
}

/* ---- Operations ---- */

void vfy_updater_init(vfy_updater *updater, vfy_link *link, uint32_t baud) {
    copy_bytes(updater, NULL, sizeof *updater);
    copy_bytes(&updater->port, &link->port, sizeof link->port);
    link->port.user = updater;
    link->port.read = read_port;
    link->port.write = write_port;
    link->port.now_ms = read_clock;
    updater->idle_channel.link = link;
    updater->baud = baud;
    updater->reader.bytes = updater->receive_buffer;
    updater->reader.capacity = VFY_RESPONSE_BYTES;
    finish_operation(updater, VFY_MISUSE, "no operation was started");
}

/* Only the primary subtag selects a model, and it is shorter than the buffer. */
void vfy_updater_set_language(vfy_updater *updater, const char *language) {
    uint8_t size = 0;
    while (language && size < sizeof updater->language && language[size]) size++;
    copy_bytes(updater->language, language, size);
    updater->language_size = size;
}

static void start_operation(vfy_updater *updater, unsigned step, const vfy_signer *signer,
                            uint32_t timeout_ms) {
    updater->status = VFY_PENDING;
    updater->error = "";
    updater->package = NULL;
    updater->signer = signer;
    updater->json_capacity = updater->activation_count = updater->has_target = 0;
    updater->timeout_ms = timeout_ms;
    extend_deadline(updater);
    start_step(updater, step);
}

void vfy_update_install(vfy_updater *updater, const vfy_package *package, uint32_t timeout_ms) {
    start_operation(updater, STATE, NULL, timeout_ms);
    updater->package = package;
    read_section_table(updater);
}

void vfy_update_confirm(vfy_updater *updater, const vfy_signer *signer, uint32_t timeout_ms) {
    start_operation(updater, STATE, signer, timeout_ms);
    updater->command_type = CONFIRM;
}

void vfy_update_rollback(vfy_updater *updater, const vfy_signer *signer, uint32_t timeout_ms) {
    start_operation(updater, STATE, signer, timeout_ms);
    updater->command_type = ROLLBACK;
}

void vfy_update_get_status(vfy_updater *updater, char *json, uint32_t capacity,
                           uint32_t timeout_ms) {
    start_operation(updater, GET_STATUS, NULL, timeout_ms);
    updater->json = json;
    updater->json_capacity = capacity;
}

void vfy_update_forward(vfy_updater *updater, const void *request, uint32_t size,
                        uint32_t timeout_ms) {
    start_operation(updater, FORWARD, NULL, timeout_ms);
    updater->head = request;
    updater->head_size = updater->request_size = size;
    if (!size || size > VFY_MAX_UPDATE_BYTES)
        finish_operation(updater, VFY_MISUSE, "the request size is not 1 to 4096 bytes");
}

vfy_status vfy_update_poll(vfy_updater *updater) {
    vfy_link *link = updater->idle_channel.link;
    vfy_poll(&updater->idle_channel); /* performs the handshake and reads the port */
    if (updater->status == VFY_PENDING && updater->message_size) handle_message(updater);
    if (updater->status == VFY_PENDING && has_elapsed(updater, updater->deadline)) {
        unsigned status = link->handshake == VFY_BAD_VERSION ? VFY_BAD_VERSION : VFY_TIMEOUT;
        finish_operation(updater, status, "no progress within timeout_ms");
    }
    while (updater->status == VFY_PENDING && link->handshake == VFY_OK &&
           has_elapsed(updater, updater->send_at) && estimate_backlog(updater) <= SEND_BACKLOG)
        send_part(updater);
    return (vfy_status)updater->status;
}
