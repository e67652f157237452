/* Invariants:
 * - Only HELLO is sent until the daemon assigns first_tag, so a frame from before a reboot never
 *   matches a stream from after it.
 * - A verdict is zero, except for `shadow`, until a valid VERDICT frame matches its channel, tag
 *   and request number.
 * - Any frame may be lost or duplicated.
 */
#include "verifier.h"

enum { HELLO = 1, AUDIO, VERIFY, CANCEL, GRAMMAR };
enum { WELCOME = 0x81, NEED, VERDICT, FAILURE, GRAMMAR_STATE };
enum { SHADOW = 1 };
enum { BRIEF = 1, RELEASE = 2, CALL = 4, EXTENDED = 8, LANGUAGE = 16 };

#define DEFAULT_RETRY_MS 100
#define CHUNK_SAMPLES 160
#define GRAMMAR_CHUNK_BYTES 512
#define READ_BYTES 16
#define MAX_READS 128 /* per call, so that continuous input cannot block the caller */
#define MAX_TEXT_BYTES 0xFFFFu
#define VERDICT_FIXED_BYTES 14

static uint32_t min_u32(uint32_t a, uint32_t b) { return a < b ? a : b; }

static void zero_memory(void *memory, size_t size) {
    /* Volatile, or the compiler turns the loop into a call to the C library. */
    volatile uint8_t *bytes = memory;
    while (size--) *bytes++ = 0;
}

static uint32_t read_clock(vfy_link *link) { return link->port.now_ms(link->port.user); }

static uint32_t get_remaining_ms(vfy_link *link, uint32_t deadline) {
    uint32_t remaining = deadline - read_clock(link);
    return remaining >> 31 ? 0 : remaining;
}

/* True at most once in each retry interval. */
static int poll_retry_timer(vfy_link *link, uint32_t *sent_at) {
    uint32_t time = read_clock(link);
    if (time - *sent_at < link->port.retry_ms) return 0;
    *sent_at = time;
    return 1;
}

static void expire_retry_timer(vfy_link *link, uint32_t *sent_at) {
    *sent_at = read_clock(link) - link->port.retry_ms;
}

/* ---- Sending ---- */

static void flush(vfy_writer *writer, size_t size) {
    vfy_link *link = (vfy_link *)writer; /* its first member */
    uint32_t wait_ms = link->stalled ? 0 : link->wait_ms; /* one timeout per stall */
    if (link->drop_frame) return;
    if (link->blocking) wait_ms = get_remaining_ms(link, link->deadline);
    link->stalled = link->drop_frame =
        link->port.write(link->port.user, writer->bytes, size, wait_ms) != size;
}

static void put_uint(vfy_link *link, uint32_t value, int size) {
    for (; size--; value >>= 8) vfy_frame_put(&link->writer, (uint8_t)value);
}

static void put_text(vfy_link *link, const char *text) {
    uint32_t size = 0;
    /* The daemon's limit is far lower, so it rejects any string truncated here. */
    while (text && size < MAX_TEXT_BYTES && text[size]) size++;
    put_uint(link, size, 2);
    while (size--) put_uint(link, (uint8_t)*text++, 1);
}

static void put_item(vfy_link *link, const char *text, unsigned has, int32_t start, int32_t end,
                     int32_t score) {
    put_text(link, text);
    put_uint(link, has, 1);
    if (has & VFY_HAS_START) put_uint(link, (uint32_t)start, 4);
    if (has & VFY_HAS_END) put_uint(link, (uint32_t)end, 4);
    if (has & VFY_HAS_SCORE) put_uint(link, (uint32_t)score, 4);
}

static void start_message(vfy_link *link, unsigned type, unsigned number, uint32_t serial) {
    link->drop_frame = type != HELLO && link->handshake != VFY_OK;
    vfy_frame_start(&link->writer);
    put_uint(link, type | (uint32_t)number << 8, 3);
    put_uint(link, link->first_tag + serial, 4);
}

static void finish_message(vfy_link *link) {
    vfy_frame_finish(&link->writer);
    flush(&link->writer, link->writer.size);
}

/* Returns log2 of the bytes per sample. */
static unsigned get_shift(const vfy_channel *channel) { return channel->encoding == VFY_PCM16; }

static uint32_t get_oldest_offset(const vfy_channel *channel) {
    uint32_t fed_count = channel->fed_count;
    return fed_count - min_u32(fed_count, channel->resend_size >> get_shift(channel));
}

static void send_audio(vfy_channel *channel, uint32_t offset, const uint8_t *samples,
                       uint32_t count) {
    static const uint16_t big_endian = 0x100;
    unsigned swap = get_shift(channel) & *(const uint8_t *)&big_endian;
    vfy_link *link = channel->link;
    uint32_t i;
    start_message(link, AUDIO, channel->number, channel->serial);
    put_uint(link, channel->encoding, 1);
    put_uint(link, offset, 4);
    for (i = 0; i < count << get_shift(channel); i++)
        vfy_frame_put(&link->writer, samples[i ^ swap]);
    finish_message(link);
}

static void resend_audio(vfy_channel *channel, uint32_t from, uint32_t to) {
    if (from < get_oldest_offset(channel)) from = get_oldest_offset(channel);
    to = min_u32(to, channel->fed_count);
    while (from < to) {
        uint32_t distance = (channel->fed_count - from) << get_shift(channel);
        uint32_t index = channel->resend_head - distance, count = min_u32(to - from, CHUNK_SAMPLES);
        if (distance > channel->resend_head) index += channel->resend_size;
        count = min_u32(count, (channel->resend_size - index) >> get_shift(channel));
        send_audio(channel, from, channel->resend + index, count);
        if (channel->link->drop_frame) return;
        from += count;
    }
}

static void send_request(vfy_channel *channel) {
    const vfy_hypothesis *hypothesis = channel->hypothesis;
    vfy_link *link = channel->link;
    const char *grammar = hypothesis->grammar;
    unsigned i, j, has_level = hypothesis->has & VFY_HAS_LEVEL;
    unsigned flags = hypothesis->details ? EXTENDED : EXTENDED | BRIEF;
    if (hypothesis->release) flags |= RELEASE;
    if (hypothesis->call_id || hypothesis->caller_id || has_level) flags |= CALL;
    if (hypothesis->language) flags |= LANGUAGE;
    if (hypothesis->upload) grammar = *hypothesis->upload->id ? hypothesis->upload->id : "#";
    start_message(link, VERIFY, channel->number, channel->serial);
    put_uint(link, channel->request, 2);
    put_uint(link, flags, 1);
    put_uint(link, hypothesis->first_sample, 4);
    put_uint(link, channel->sample_count, 4);
    put_uint(link, get_oldest_offset(channel), 4);
    put_text(link, grammar);
    put_text(link, hypothesis->context);
    if (flags & CALL) {
        put_text(link, hypothesis->call_id);
        put_text(link, hypothesis->caller_id);
        put_uint(link, has_level ? (uint16_t)hypothesis->caller_level : VFY_NO_LEVEL, 2);
    }
    if (flags & LANGUAGE) put_text(link, hypothesis->language);
    put_text(link, hypothesis->decoder);
    put_item(link, hypothesis->text, hypothesis->has & VFY_HAS_SCORE, 0, 0, hypothesis->confidence);
    put_uint(link, hypothesis->word_count, 2);
    for (i = 0; i < hypothesis->word_count; i++) {
        const vfy_word *word = &hypothesis->words[i];
        put_item(link, word->word, word->has, word->start_ms, word->end_ms, word->confidence);
        put_uint(link, word->phone_count, 2);
        for (j = 0; j < word->phone_count; j++) {
            const vfy_phone *phone = &word->phones[j];
            put_item(link, phone->phone, phone->has & VFY_HAS_TIMES, phone->start_ms,
                     phone->end_ms, 0);
        }
    }
    put_uint(link, hypothesis->nbest_count, 2);
    for (i = 0; i < hypothesis->nbest_count; i++) {
        const vfy_alternative *entry = &hypothesis->nbest[i];
        put_item(link, entry->text, entry->has & VFY_HAS_SCORE, 0, 0, entry->score);
    }
    finish_message(link);
}

static void start_upload(vfy_link *link, const char *source, uint32_t size, char *id) {
    link->load_source = source;
    link->load_size = size;
    link->load_id = id;
    link->load_serial = link->serial++;
    link->load_status = VFY_PENDING;
    link->load_offset = 0;
    expire_retry_timer(link, &link->load_sent_at);
}

/* Sends the next chunk once the last is acknowledged, or repeats it after the retry interval. */
static void advance_upload(vfy_link *link) {
    uint32_t i, from = link->load_offset = min_u32(link->load_offset, link->load_size);
    if (from != link->load_sent_offset) expire_retry_timer(link, &link->load_sent_at);
    if (!poll_retry_timer(link, &link->load_sent_at)) return;
    link->load_sent_offset = from;
    start_message(link, GRAMMAR, 0, link->load_serial);
    put_uint(link, link->load_size, 4);
    put_uint(link, from, 4);
    for (i = 0; i < min_u32(link->load_size - from, GRAMMAR_CHUNK_BYTES); i++)
        put_uint(link, (uint8_t)link->load_source[from + i], 1);
    finish_message(link);
}

/* ---- Receiving ---- */

/* Reads past `size` yield zeros: a message longer than the receive buffer is truncated. */
typedef struct {
    const uint8_t *bytes;
    uint32_t index, size;
    uint8_t truncated;
} cursor;

static uint32_t get_uint(cursor *in, int size) {
    uint32_t value = 0;
    int i;
    for (i = 0; i < size; i++, in->index++)
        if (in->index < in->size) value |= (uint32_t)in->bytes[in->index] << 8 * i;
    return value;
}

/* Returns the length stored in `text`: 0 if the string is empty or does not fit. */
static uint32_t get_text(cursor *in, char *text, uint32_t capacity) {
    uint32_t i, size = get_uint(in, 2), end = in->index + size;
    if (size && (size >= capacity || end > in->size)) {
        in->truncated = 1;
        size = 0;
    }
    for (i = 0; i < size; i++) text[i] = (char)get_uint(in, 1);
    if (size) text[size] = 0;
    in->index = end;
    return size;
}

/* The pool starts zeroed, so its unused part is always an empty string. */
static const char *get_pooled_text(cursor *in, vfy_details *details) {
    char *text = details->pool + details->pool_size;
    uint32_t size = get_text(in, text, sizeof details->pool - 1 - details->pool_size);
    if (!size) return details->pool + sizeof details->pool - 1;
    details->pool_size = (uint16_t)(details->pool_size + size + 1);
    return text;
}

enum { ITEM_VALUE = 1, ITEM_CONFIDENCE = 2 };

/* Reads `count` items that have a text and `fields`, and returns the number stored. */
static uint16_t get_items(cursor *in, vfy_details *details, uint32_t count, vfy_item *items,
                          uint32_t capacity, unsigned fields) {
    uint32_t i;
    for (i = 0; i < count; i++) {
        vfy_item surplus, *item = i < capacity ? &items[i] : &surplus;
        item->text = get_pooled_text(in, details);
        if (fields & ITEM_VALUE) item->value = get_pooled_text(in, details);
        if (fields & ITEM_CONFIDENCE) item->confidence = (uint16_t)get_uint(in, 2);
    }
    if (count > capacity) in->truncated = 1;
    return (uint16_t)min_u32(count, capacity);
}

/* Reads the fields after `best` in a verdict that is not brief. */
static void get_details(cursor *in, vfy_verdict *verdict, vfy_details *out) {
    unsigned i;
    out->word_count = get_items(in, out, verdict->word_count, out->words, VFY_VERDICT_WORDS, 0);
    out->ranked_count =
        get_items(in, out, get_uint(in, 2), out->ranked, VFY_RANKED, ITEM_CONFIDENCE);
    out->group_count = get_items(in, out, get_uint(in, 2), out->groups, VFY_VERDICT_WORDS, 0);
    get_text(in, verdict->number, sizeof verdict->number);
    out->detail = get_pooled_text(in, out);
    out->interpretation = get_pooled_text(in, out);
    out->best_interpretation = get_pooled_text(in, out);
    out->in_grammar = (uint8_t)get_uint(in, 1);
    out->speech_level = (int16_t)(in->index < in->size ? get_uint(in, 2) : VFY_NO_LEVEL);
    for (i = 0; i < out->word_count; i++) {
        out->words[i].confidence = verdict->word_confidence[i];
        out->words[i].guessed = (uint8_t)get_uint(in, 1);
    }
    in->index += verdict->word_count - i;
    out->slot_count = get_items(in, out, get_uint(in, 2), out->slots, VFY_DETAILS_SLOTS,
                                ITEM_VALUE | ITEM_CONFIDENCE);
}

static void get_verdict(cursor *in, vfy_verdict *verdict, vfy_details *details) {
    unsigned i, flag = get_uint(in, 1);
    verdict->decision = (uint8_t)get_uint(in, 1);
    verdict->accept = flag == 1 && verdict->decision == VFY_ACCEPT;
    verdict->reason = (uint8_t)get_uint(in, 1);
    verdict->confidence = (uint16_t)get_uint(in, 2);
    verdict->best_confidence = (uint16_t)get_uint(in, 2);
    verdict->score = (int16_t)get_uint(in, 2);
    verdict->threshold = (int16_t)get_uint(in, 2);
    get_text(in, verdict->model, sizeof verdict->model);
    verdict->word_count = (uint16_t)get_uint(in, 2);
    for (i = 0; i < min_u32(verdict->word_count, VFY_VERDICT_WORDS); i++)
        verdict->word_confidence[i] = (uint16_t)get_uint(in, 2);
    in->index += 2 * (verdict->word_count - i);
    get_text(in, verdict->digits, sizeof verdict->digits);
    get_text(in, verdict->best, sizeof verdict->best);
    if (details) get_details(in, verdict, details);
    else get_text(in, verdict->number, sizeof verdict->number);
    verdict->truncated = in->truncated || verdict->word_count > VFY_VERDICT_WORDS;
}

static uint8_t get_failure(cursor *in) {
    uint8_t code = (uint8_t)get_uint(in, 1);
    return code == VFY_OK || code >= VFY_PENDING ? VFY_INTERNAL : code;
}

/* The request stays pending during the upload, and is repeated under a new number, since the
 * daemon caches the response to each number. A failed upload ends it. */
static void upload_missing_grammar(vfy_channel *channel, vfy_grammar *grammar) {
    vfy_link *link = channel->link;
    if (link->load_status != VFY_PENDING) {
        if (link->load_status != VFY_OK && link->load_id == grammar->id) {
            channel->status = link->load_status;
            link->load_status = VFY_OK;
            return;
        }
        start_upload(link, grammar->source, grammar->size, grammar->id);
    }
    channel->status = VFY_PENDING;
    channel->request++;
}

static void handle_stream_message(vfy_channel *channel, unsigned type, cursor *in) {
    int is_complete = in->index + VERDICT_FIXED_BYTES <= in->size;
    if (type == NEED) {
        uint32_t from = get_uint(in, 4);
        resend_audio(channel, from, from + get_uint(in, 4));
    } else if (type == FAILURE || (type == VERDICT && is_complete)) {
        if (channel->status != VFY_PENDING || get_uint(in, 2) != channel->request) return;
        channel->verdict->shadow = channel->link->shadow = get_uint(in, 1) & SHADOW;
        channel->status = type == FAILURE ? get_failure(in) : VFY_OK;
        if (type == VERDICT) get_verdict(in, channel->verdict, channel->hypothesis->details);
        if (channel->status == VFY_UNKNOWN_GRAMMAR && channel->hypothesis->upload)
            upload_missing_grammar(channel, channel->hypothesis->upload);
    }
}

static void handle_message(vfy_link *link, cursor *in) {
    unsigned type = get_uint(in, 1), number = get_uint(in, 2);
    uint32_t serial = get_uint(in, 4) - link->first_tag;
    vfy_channel *channel;
    if (link->handshake != VFY_OK) {
        if (type != WELCOME) return;
        link->handshake = VFY_BAD_VERSION;
        if (get_uint(in, 1) != VFY_PROTOCOL_VERSION) return;
        link->shadow = get_uint(in, 1) & SHADOW;
        link->first_tag = get_uint(in, 4);
        link->handshake = VFY_OK;
    } else if (link->load_status == VFY_PENDING && serial == link->load_serial) {
        if (type == FAILURE) {
            in->index += 3;
            link->load_status = get_failure(in);
        } else if (type == GRAMMAR_STATE) {
            link->load_offset = get_uint(in, 4);
            if (get_text(in, link->load_id, VFY_ID_BYTES)) link->load_status = VFY_OK;
        }
    } else {
        for (channel = link->channels; channel; channel = channel->next)
            if (channel->encoding && channel->number == number && channel->serial == serial)
                handle_stream_message(channel, type, in);
    }
}

/* Sends HELLO if required and dispatches received messages. Blocks only if should_wait is set. */
static void process_input(vfy_link *link, int should_wait) {
    uint8_t bytes[READ_BYTES];
    uint32_t wait_ms = 0;
    size_t i, size = READ_BYTES;
    int read_count;
    if (link->handshake != VFY_OK && poll_retry_timer(link, &link->hello_sent_at)) {
        start_message(link, HELLO, 0, 0);
        put_uint(link, VFY_PROTOCOL_VERSION, 1);
        finish_message(link);
    }
    if (link->load_status == VFY_PENDING) advance_upload(link);
    if (should_wait) wait_ms = min_u32(get_remaining_ms(link, link->deadline), link->port.retry_ms);
    for (read_count = 0; read_count < MAX_READS && size == READ_BYTES; read_count++, wait_ms = 0) {
        size = link->port.read(link->port.user, bytes, READ_BYTES, wait_ms);
        for (i = 0; i < size; i++) {
            long message_size = vfy_frame_take(&link->reader, bytes[i]);
            if (message_size > 0) {
                cursor in;
                in.bytes = link->reader.bytes;
                in.truncated = (size_t)message_size >= link->reader.capacity;
                in.index = 0;
                in.size = (uint32_t)message_size;
                handle_message(link, &in);
            }
        }
    }
}

static void begin_blocking(vfy_link *link, uint32_t timeout_ms) {
    link->blocking = 1;
    link->deadline = read_clock(link) + timeout_ms;
}

static vfy_status end_blocking(vfy_link *link, unsigned status) {
    link->blocking = 0;
    return status == VFY_PENDING ? VFY_TIMEOUT : (vfy_status)status;
}

/* ---- Life cycle ---- */

void vfy_link_set_buffer(vfy_link *link, uint8_t *bytes, size_t size) {
    link->reader.bytes = bytes;
    link->reader.capacity = size;
}

void vfy_link_init(vfy_link *link, const vfy_port *port) {
    size_t i;
    zero_memory(link, sizeof *link);
    for (i = 0; i < sizeof *port; i++)
        ((volatile uint8_t *)&link->port)[i] = ((const uint8_t *)port)[i];
    if (!port->retry_ms) link->port.retry_ms = DEFAULT_RETRY_MS;
    link->writer.bytes = link->transmit_buffer;
    link->writer.capacity = sizeof link->transmit_buffer;
    link->writer.flush = flush;
    vfy_link_set_buffer(link, link->receive_buffer, sizeof link->receive_buffer);
    link->handshake = VFY_PENDING;
    expire_retry_timer(link, &link->hello_sent_at);
}

vfy_status vfy_connect(vfy_link *link, uint32_t timeout_ms) {
    if (link->handshake == VFY_OK) return VFY_OK;
    link->handshake = VFY_PENDING;
    if (timeout_ms) expire_retry_timer(link, &link->hello_sent_at);
    begin_blocking(link, timeout_ms);
    do process_input(link, 1);
    while (link->handshake == VFY_PENDING && get_remaining_ms(link, link->deadline));
    return end_blocking(link, link->handshake);
}

vfy_status vfy_load_grammar(vfy_link *link, const char *source, uint32_t size,
                            char id[VFY_ID_BYTES], uint32_t timeout_ms) {
    vfy_status status;
    id[0] = '#'; /* an empty id means "no grammar" */
    id[1] = 0;
    link->deadline = read_clock(link) + timeout_ms;
    status = vfy_connect(link, timeout_ms);
    if (status != VFY_OK) return status;
    link->blocking = 1;
    start_upload(link, source, size, id);
    do process_input(link, 1);
    while (link->load_status == VFY_PENDING && get_remaining_ms(link, link->deadline));
    status = end_blocking(link, link->load_status);
    link->load_status = VFY_OK;
    return status;
}

vfy_status vfy_channel_open(vfy_channel *channel, vfy_link *link, uint16_t number, void *resend,
                            uint32_t resend_size) {
    const vfy_channel *other;
    for (other = link->channels; other; other = other->next)
        if (other == channel) return VFY_MISUSE;
    zero_memory(channel, sizeof *channel);
    channel->status = VFY_MISUSE;
    for (other = link->channels; other; other = other->next)
        if (other->number == number) return VFY_MISUSE;
    channel->link = link;
    channel->number = number;
    channel->resend = resend;
    channel->resend_size = resend ? resend_size & ~(uint32_t)1 : 0;
    channel->next = link->channels;
    link->channels = channel;
    return VFY_OK;
}

void vfy_channel_close(vfy_channel *channel) {
    vfy_channel **entry;
    if (!channel->link) return;
    vfy_cancel(channel);
    for (entry = &channel->link->channels; *entry; entry = &(*entry)->next) {
        if (*entry == channel) {
            *entry = channel->next;
            break;
        }
    }
    channel->link = NULL;
}

vfy_status vfy_begin(vfy_channel *channel, vfy_encoding encoding) {
    vfy_link *link = channel->link;
    channel->encoding = 0;
    channel->status = VFY_MISUSE;
    if (!link || encoding < VFY_ULAW || encoding > VFY_PCM16) return VFY_MISUSE;
    channel->encoding = (uint8_t)encoding;
    channel->serial = link->serial++;
    channel->fed_count = channel->resend_head = channel->request = 0;
    vfy_connect(link, link->stalled ? 0 : min_u32(link->port.patience_ms, link->port.retry_ms));
    return VFY_OK;
}

vfy_status vfy_feed(vfy_channel *channel, const void *samples, uint32_t count) {
    const uint8_t *bytes = samples;
    vfy_link *link = channel->link;
    if (!channel->encoding) return VFY_MISUSE;
    if (channel->fed_count + count < count) return VFY_OUT_OF_RANGE; /* after six days */
    link->wait_ms = link->port.patience_ms;
    while (count) {
        uint32_t i, chunk = min_u32(count, CHUNK_SAMPLES), size = chunk << get_shift(channel);
        send_audio(channel, channel->fed_count, bytes, chunk);
        for (i = 0; i < size && channel->resend_size; i++) {
            channel->resend[channel->resend_head++] = bytes[i];
            if (channel->resend_head == channel->resend_size) channel->resend_head = 0;
        }
        channel->fed_count += chunk;
        bytes += size;
        count -= chunk;
        process_input(link, 0);
    }
    link->wait_ms = 0;
    return VFY_OK;
}

static void prepare_request(vfy_channel *channel, const vfy_hypothesis *hypothesis,
                            vfy_verdict *verdict, uint32_t timeout_ms) {
    vfy_link *link = channel->link;
    uint32_t available = channel->fed_count - hypothesis->first_sample;
    zero_memory(verdict, sizeof *verdict);
    if (hypothesis->details) zero_memory(hypothesis->details, sizeof *hypothesis->details);
    channel->status = VFY_MISUSE;
    if (!channel->encoding) return;
    verdict->shadow = link->shadow;
    channel->status = VFY_OUT_OF_RANGE;
    if (available > channel->fed_count || hypothesis->sample_count > available) return;
    channel->status = VFY_PENDING;
    channel->sample_count = hypothesis->sample_count ? hypothesis->sample_count : available;
    channel->hypothesis = hypothesis;
    channel->verdict = verdict;
    channel->request++;
    channel->deadline = read_clock(link) + timeout_ms;
    expire_retry_timer(link, &channel->request_sent_at);
}

vfy_status vfy_submit(vfy_channel *channel, const vfy_hypothesis *hypothesis, vfy_verdict *verdict,
                      uint32_t timeout_ms) {
    prepare_request(channel, hypothesis, verdict, timeout_ms);
    return vfy_poll(channel);
}

vfy_status vfy_poll(vfy_channel *channel) {
    vfy_link *link = channel->link;
    if (link) process_input(link, 0);
    if (channel->status == VFY_PENDING) {
        if (!get_remaining_ms(link, channel->deadline))
            channel->status = link->handshake == VFY_BAD_VERSION ? VFY_BAD_VERSION : VFY_TIMEOUT;
        else if (link->handshake == VFY_OK && poll_retry_timer(link, &channel->request_sent_at))
            send_request(channel);
    }
    return (vfy_status)channel->status;
}

vfy_status vfy_verify(vfy_channel *channel, const vfy_hypothesis *hypothesis, vfy_verdict *verdict,
                      uint32_t timeout_ms) {
    vfy_link *link = channel->link;
    vfy_status status;
    if (link) begin_blocking(link, timeout_ms);
    prepare_request(channel, hypothesis, verdict, timeout_ms);
    while ((status = vfy_poll(channel)) == VFY_PENDING) process_input(link, 1);
    return link ? end_blocking(link, status) : status;
}

void vfy_cancel(vfy_channel *channel) {
    if (!channel->encoding) return;
    channel->encoding = 0;
    channel->status = VFY_MISUSE;
    start_message(channel->link, CANCEL, channel->number, channel->serial);
    finish_message(channel->link);
}
