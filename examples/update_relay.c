/* A decoder that holds the only serial line to the daemon, and relays `verifier flash` and
 * `verifier status` through it from a Unix socket. Its call repeats one recording in real time,
 * and prints the status, accept flag, model and latency in milliseconds of each verdict.
 *
 *     verifier export-c vfy
 *     cc -I vfy examples/update_relay.c vfy/vfy_*.c -o update_relay
 *     sox examples/audio/yes.wav -r 8000 -c 1 -t ul - |
 *         ./update_relay /dev/ttyS1:115200 /tmp/relay.sock yes &
 *     verifier flash tuned.uvm --gateway unix:/tmp/relay.sock --key ops.key
 */
#define _DEFAULT_SOURCE
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "vfy_update.h"

#define CHUNK_SAMPLES 160
#define CHUNK_MS 20
#define POLL_MS 5
#define VERDICT_TIMEOUT_MS 5000
#define RELAY_TIMEOUT_MS 20000
#define MAX_OPERATORS 4
#define MAX_STATUS_BYTES 65536

/* See docs/protocol.md. */
enum { HELLO = 1, VERIFY = 3, STATUS = 6, UPDATE = 7, RESPONSE_BIT = 0x80, FAILURE = 0x84 };
enum { HEADER_BYTES = 7 };

/* One connection of `verifier flash` or `verifier status`. */
typedef struct {
    int is_open, fd;
    vfy_reader reader;
    uint8_t request[HEADER_BYTES + VFY_MAX_UPDATE_BYTES], last_header[HEADER_BYTES];
} operator_connection;

static vfy_updater updater;
static operator_connection connections[MAX_OPERATORS], *active_connection;
static char status_json[MAX_STATUS_BYTES];

/* ---- The relay ---- */

static void send_response(operator_connection *connection, unsigned kind, const void *body,
                          size_t size) {
    static uint8_t frame[MAX_STATUS_BYTES + 1024]; /* holds any frame, so `flush` is unused */
    vfy_writer writer = {.bytes = frame, .capacity = sizeof frame};
    size_t i;
    vfy_frame_start(&writer);
    vfy_frame_put(&writer, (uint8_t)kind);
    for (i = 1; i < HEADER_BYTES; i++) vfy_frame_put(&writer, connection->request[i]);
    for (i = 0; i < size; i++) vfy_frame_put(&writer, ((const uint8_t *)body)[i]);
    vfy_frame_finish(&writer);
    /* An operator that does not read loses the response, and cannot block the call. */
    send(connection->fd, frame, writer.size, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void send_failure(operator_connection *connection, vfy_status status, const char *cause) {
    uint8_t body[6 + 255] = {0};
    if (connection->request[0] == VERIFY) /* a failure repeats the request number */
        memcpy(body, connection->request + HEADER_BYTES, 2);
    body[3] = (uint8_t)(status < VFY_PENDING ? status : VFY_INTERNAL);
    body[4] = (uint8_t)strnlen(cause, 255);
    memcpy(body + 6, cause, body[4]);
    send_response(connection, FAILURE, body, 6u + body[4]);
}

static void start_request(operator_connection *connection, uint32_t size) {
    static const uint8_t welcome[26] = {VFY_PROTOCOL_VERSION};
    const uint8_t *request = connection->request;
    if (request[0] == HELLO) {
        send_response(connection, HELLO | RESPONSE_BIT, welcome, sizeof welcome);
    } else if (request[0] != STATUS && request[0] != UPDATE) {
        send_failure(connection, VFY_FORBIDDEN, "the relay carries only status and flashing");
    } else if (memcmp(request, connection->last_header, HEADER_BYTES)) { /* not a retransmission */
        memcpy(connection->last_header, request, HEADER_BYTES);
        active_connection = connection;
        if (request[0] == STATUS)
            vfy_update_get_status(&updater, status_json, sizeof status_json, RELAY_TIMEOUT_MS);
        else
            vfy_update_forward(&updater, request + HEADER_BYTES, size - HEADER_BYTES,
                               RELAY_TIMEOUT_MS);
    }
}

static void finish_request(operator_connection *connection, vfy_status status) {
    uint8_t response[VFY_RESPONSE_BYTES];
    if (status != VFY_OK) {
        /* After a timeout, the operator's own timeout and retry apply. */
        if (status != VFY_TIMEOUT) send_failure(connection, status, updater.error);
    } else if (connection->request[0] == STATUS) {
        send_response(connection, STATUS | RESPONSE_BIT, status_json, updater.response_size);
    } else {
        memcpy(response, updater.response, updater.response_size);
        response[1] = 0; /* "calls active": the updater paces requests, so the sender need not */
        send_response(connection, UPDATE | RESPONSE_BIT, response, updater.response_size);
    }
}

/* Reads up to the end of one request. Later bytes stay in the socket until it has been served. */
static void read_request(operator_connection *connection, int listener) {
    size_t i;
    if (!connection->is_open) {
        memset(connection, 0, sizeof *connection);
        connection->reader.bytes = connection->request;
        connection->reader.capacity = sizeof connection->request;
        connection->fd = accept(listener, NULL, NULL);
        connection->is_open = connection->fd >= 0;
    }
    for (i = 0; i < sizeof connection->request && connection->is_open && !active_connection; i++) {
        uint8_t byte;
        ssize_t read_count = recv(connection->fd, &byte, 1, MSG_DONTWAIT);
        if (read_count > 0) {
            long size = vfy_frame_take(&connection->reader, byte);
            if (size >= HEADER_BYTES) start_request(connection, (uint32_t)size);
        } else if (read_count < 0 && errno == EAGAIN) {
            return;
        } else {
            close(connection->fd);
            connection->is_open = 0;
        }
    }
}

/* Never blocks. Connections are served round-robin, so a status is available during a flash. */
static void poll_relay(int listener) {
    static unsigned index;
    vfy_status status = vfy_update_poll(&updater);
    unsigned i;
    if (active_connection && status != VFY_PENDING) {
        finish_request(active_connection, status);
        active_connection = NULL;
    }
    for (i = 0; i < MAX_OPERATORS && !active_connection; i++)
        read_request(&connections[index++ % MAX_OPERATORS], listener);
}

static int open_listener(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct stat file;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (strlen(path) >= sizeof address.sun_path) {
        errno = ENAMETOOLONG;
        return -1;
    }
    strcpy(address.sun_path, path);
    if (lstat(path, &file) == 0 && S_ISSOCK(file.st_mode)) unlink(path); /* from an earlier run */
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address)) return -1;
    return listen(fd, MAX_OPERATORS) ? -1 : fd;
}

/* ---- The call, which a real decoder replaces ---- */

static uint8_t audio[60 * 8000];
static uint32_t audio_size;

static void poll_call(vfy_channel *channel, const vfy_hypothesis *hypothesis, uint32_t now_ms) {
    static vfy_verdict verdict;
    static uint32_t fed_size, started_at, submitted_at;
    vfy_status status;
    if (fed_size == 0) {
        vfy_begin(channel, VFY_ULAW);
        started_at = now_ms;
    }
    while (fed_size < audio_size && fed_size / CHUNK_SAMPLES * CHUNK_MS <= now_ms - started_at) {
        uint32_t count = audio_size - fed_size;
        if (count > CHUNK_SAMPLES) count = CHUNK_SAMPLES;
        vfy_feed(channel, audio + fed_size, count);
        fed_size += count;
        if (fed_size < audio_size) continue;
        vfy_submit(channel, hypothesis, &verdict, VERDICT_TIMEOUT_MS);
        submitted_at = now_ms;
    }
    if (fed_size < audio_size || (status = vfy_poll(channel)) == VFY_PENDING) return;
    printf("%s\t%d\t%s\t%lu\n", vfy_status_name(status), verdict.accept, verdict.model,
           (unsigned long)(now_ms - submitted_at));
    fflush(stdout);
    fed_size = 0;
}

int main(int argc, char **argv) {
    static uint8_t resend[4096];
    vfy_posix posix;
    vfy_port port;
    vfy_link link;
    vfy_channel channel;
    vfy_hypothesis hypothesis = {0};
    int listener;

    if (argc != 4) {
        fputs("usage: update_relay DEVICE[:BAUD] SOCKET_PATH TEXT < AUDIO.ulaw\n", stderr);
        return 2;
    }
    hypothesis.text = argv[3];
    audio_size = (uint32_t)fread(audio, 1, sizeof audio, stdin);
    if (vfy_posix_open(&posix, argv[1], &port)) {
        perror(argv[1]);
        return 2;
    }
    if ((listener = open_listener(argv[2])) < 0) {
        perror(argv[2]);
        return 2;
    }
    vfy_link_init(&link, &port);
    vfy_updater_init(&updater, &link, (uint32_t)posix.baud);
    vfy_channel_open(&channel, &link, 0, resend, sizeof resend);
    vfy_connect(&link, VERDICT_TIMEOUT_MS);
    for (;; poll(NULL, 0, POLL_MS)) {
        if (audio_size) poll_call(&channel, &hypothesis, port.now_ms(port.user));
        poll_relay(listener);
    }
}
