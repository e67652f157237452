/* A port for Unix sockets and ttys. It never raises SIGPIPE, and reconnects on demand. */
#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE /* cfmakeraw, CRTSCTS */
#endif
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include "verifier.h"

#define DEFAULT_BAUD 115200
/* A full tty accepts data only after its 4 KiB buffer drains: 356 ms at DEFAULT_BAUD. */
#define WRITE_TIMEOUT_MS 500

static speed_t baud_to_speed(long baud) {
    switch (baud) {
    case 9600: return B9600;
    case 19200: return B19200;
    case 38400: return B38400;
    case 57600: return B57600;
    case 115200: return B115200;
    case 230400: return B230400;
#ifdef B3000000
    case 460800: return B460800;
    case 921600: return B921600;
    case 1000000: return B1000000;
    case 2000000: return B2000000;
    case 3000000: return B3000000;
#endif
    default: return B0;
    }
}

static int connect_socket(vfy_posix *posix) {
    struct sockaddr_un address;
    memset(&address, 0, sizeof address);
    address.sun_family = AF_UNIX;
    memcpy(address.sun_path, posix->path, strlen(posix->path));
    posix->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return posix->fd < 0 ? -1 : connect(posix->fd, (struct sockaddr *)&address, sizeof address);
}

static int open_tty(vfy_posix *posix) {
    struct termios mode;
    posix->fd = open(posix->path, O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    /* The lock that the daemon and `verifier flash` take, before any setting changes. */
    if (posix->fd < 0 || flock(posix->fd, LOCK_EX | LOCK_NB)) return -1;
    if (tcgetattr(posix->fd, &mode)) return -1;
    cfmakeraw(&mode);
    mode.c_iflag &= ~(tcflag_t)IXOFF;
    mode.c_cflag &= ~(tcflag_t)(CSTOPB | CRTSCTS);
    mode.c_cflag |= CLOCAL | CREAD;
    cfsetispeed(&mode, baud_to_speed(posix->baud));
    cfsetospeed(&mode, baud_to_speed(posix->baud));
    return tcsetattr(posix->fd, TCSANOW, &mode) || tcflush(posix->fd, TCIFLUSH) ? -1 : 0;
}

void vfy_posix_close(vfy_posix *posix) {
    int saved_errno = errno;
    if (posix->fd >= 0) close(posix->fd);
    posix->fd = -1;
    errno = saved_errno;
}

static int reopen_port(vfy_posix *posix) {
    if ((posix->baud ? open_tty(posix) : connect_socket(posix)) == 0) return 0;
    vfy_posix_close(posix);
    return -1;
}

static uint32_t read_clock_ms(void *user) {
    struct timespec time;
    (void)user;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint32_t)time.tv_sec * 1000u + (uint32_t)(time.tv_nsec / 1000000);
}

/* Sleeps for wait_ms if fd is -1. */
static void wait_for_event(const vfy_posix *posix, short event, uint32_t wait_ms) {
    struct pollfd descriptor;
    descriptor.fd = posix->fd;
    descriptor.events = event;
    poll(&descriptor, 1, (int)wait_ms);
}

static int is_transient_error(void) { return errno == EAGAIN || errno == EINTR; }

static size_t read_port(void *user, uint8_t *bytes, size_t size, uint32_t wait_ms) {
    vfy_posix *posix = user;
    ssize_t read_count;
    if (wait_ms) wait_for_event(posix, POLLIN, wait_ms);
    if (posix->fd < 0) return 0;
    read_count = read(posix->fd, bytes, size);
    if (read_count > 0) return (size_t)read_count;
    if (read_count == 0 || !is_transient_error()) vfy_posix_close(posix);
    return 0;
}

static size_t write_port(void *user, const uint8_t *bytes, size_t size, uint32_t wait_ms) {
    vfy_posix *posix = user;
    uint32_t start_ms = wait_ms ? read_clock_ms(user) : 0;
    size_t written = 0;
    int reopened = 0;
    while (written < size) {
        ssize_t sent;
        if (posix->fd < 0 && (reopened++ || reopen_port(posix))) break;
        sent = posix->baud ? write(posix->fd, bytes + written, size - written)
                           : send(posix->fd, bytes + written, size - written, MSG_NOSIGNAL);
        if (sent > 0) {
            written += (size_t)sent;
        } else if (sent < 0 && !is_transient_error()) {
            vfy_posix_close(posix);
        } else {
            uint32_t elapsed_ms = read_clock_ms(user) - start_ms;
            if (elapsed_ms >= wait_ms) break;
            wait_for_event(posix, POLLOUT, wait_ms - elapsed_ms);
        }
    }
    return written;
}

static int parse_address(vfy_posix *posix, const char *address) {
    size_t size = strlen(address), capacity = sizeof posix->path;
    const char *colon = strrchr(address, ':');
    if (strncmp(address, "unix:", 5) == 0) {
        address += 5;
        size -= 5;
        capacity = sizeof ((struct sockaddr_un *)0)->sun_path;
    } else if (colon && colon[1] && !colon[1 + strspn(colon + 1, "0123456789")]) {
        posix->baud = strtol(colon + 1, NULL, 10);
        size = (size_t)(colon - address);
        if (baud_to_speed(posix->baud) == B0) return -1;
    } else {
        posix->baud = DEFAULT_BAUD;
    }
    if (size == 0 || size >= capacity || strncmp(address, "tcp:", 4) == 0) return -1;
    memcpy(posix->path, address, size);
    return 0;
}

int vfy_posix_open(vfy_posix *posix, const char *address, vfy_port *port) {
    memset(posix, 0, sizeof *posix);
    memset(port, 0, sizeof *port);
    posix->fd = -1;
    port->user = posix;
    port->read = read_port;
    port->write = write_port;
    port->now_ms = read_clock_ms;
    port->patience_ms = WRITE_TIMEOUT_MS;
    if (parse_address(posix, address) == 0) return reopen_port(posix);
    errno = EINVAL;
    return -1;
}
