/* Model updates and status through a link that also carries calls. Optional: compile vfy_update.c
 * only if these functions are used. C99; no allocation, no globals and no OS calls.
 *
 *     vfy_updater_init(&updater, &link, 115200);        once after each vfy_link_init
 *     vfy_update_install(&updater, &package, 60000);
 *     while ((status = vfy_update_poll(&updater)) == VFY_PENDING) serve_calls_for_20_ms();
 *     if (status == VFY_OK && updater.on_trial) {
 *         if (is_healthy()) vfy_update_confirm(&updater, NULL, 5000);
 *         else vfy_update_rollback(&updater, NULL, 5000);
 *         ...                                           poll again
 *     }
 *
 * No function blocks. An updater has one operation at a time: a new one replaces it. Its arguments
 * must remain valid until it ends. It belongs to the thread that owns its link.
 */
#ifndef VFY_UPDATE_H
#define VFY_UPDATE_H

#include "verifier.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { VFY_DIGEST_BYTES = 32, VFY_KEY_BYTES = 32, VFY_SIGNATURE_BYTES = 64 };
enum { VFY_COMMAND_BYTES = 150, VFY_MAX_UPDATE_BYTES = 4096, VFY_RESPONSE_BYTES = 512 };

/* A model file from `verifier model sign`, in any storage. */
typedef struct {
    void *user;
    /* Copies `size` bytes, at most 128, from `offset` of the file. Returns the number copied. */
    size_t (*read)(void *user, uint32_t offset, uint8_t *bytes, size_t size);
    uint32_t trial_seconds; /* an unconfirmed model is reverted after this; 0 means 600 */
    uint8_t force;          /* 1: as `verifier flash --force` */
} vfy_package;

/* An Ed25519 key that the daemon trusts, such as one in a secure element. */
typedef struct {
    void *user;
    /* Writes VFY_SIGNATURE_BYTES to `signature`. */
    void (*sign)(void *user, const uint8_t *message, size_t size, uint8_t *signature);
    uint8_t public_key[VFY_KEY_BYTES];
} vfy_signer;

/* Allocate it anywhere and do not move it. The results are valid until the next operation. */
typedef struct {
    const char *error;       /* the cause of a failure, or an empty string */
    const uint8_t *response; /* the result of vfy_update_forward */
    uint32_t response_size;  /* also the length of the JSON from vfy_update_get_status */
    /* After install, confirm or rollback: the active model, and whether it is unconfirmed. */
    uint8_t digest[VFY_DIGEST_BYTES], on_trial;

    /* The remaining fields are private. */
    vfy_channel idle_channel;
    vfy_port port;
    vfy_reader reader;
    uint8_t status, step, command_type, has_target, was_on_trial, activation_count, is_listening;
    uint32_t baud, backlog_millibits, drained_at;
    uint32_t timeout_ms, deadline, send_at, tag, message_size;
    const uint8_t *head;
    uint32_t head_size, request_size, sent_size;
    uint32_t table_size, signature_offset, offset, range_end;
    const vfy_package *package;
    const vfy_signer *signer;
    char *json;
    uint32_t json_capacity;
    uint8_t json_window[11], language[8], language_size;
    uint8_t challenge[16], target_digest[VFY_DIGEST_BYTES], command[VFY_COMMAND_BYTES];
    uint8_t receive_buffer[VFY_RESPONSE_BYTES + 1];
} vfy_updater;

/* Attaches an updater to a link, which uses it from then on. Requests use only the part of `baud`
 * (8N1) that calls leave free. `baud` is 0 for a socket. */
void vfy_updater_init(vfy_updater *updater, vfy_link *link, uint32_t baud);

/* Selects the model for later operations, on a gateway that has several: a tag such as "es", or NULL
 * for the default model. It is copied. Call it between operations. A package of another language
 * than the selected model's is rejected. */
void vfy_updater_set_language(vfy_updater *updater, const char *language);

/* Sends the sections of `package` that the gateway lacks, resuming an interrupted transfer, and
 * starts the trial. It ends once calls are served by that model, or after timeout_ms without
 * progress; allow for the gateway's self-test and grammar compilation. */
void vfy_update_install(vfy_updater *updater, const vfy_package *package, uint32_t timeout_ms);

/* Confirms the model on trial. `signer` may be NULL if vfy_update_install started the trial and
 * the package is not signed with --trial-only. */
void vfy_update_confirm(vfy_updater *updater, const vfy_signer *signer, uint32_t timeout_ms);

/* Ends the trial, with `signer` as for vfy_update_confirm. Outside a trial, restores the previous
 * model, which always needs a signer. */
void vfy_update_rollback(vfy_updater *updater, const vfy_signer *signer, uint32_t timeout_ms);

/* Reads the object of `verifier status --json` as a string. If response_size is not below
 * `capacity`, the result is VFY_OUT_OF_RANGE. After a failure, `json` is empty. */
void vfy_update_get_status(vfy_updater *updater, char *json, uint32_t capacity,
                           uint32_t timeout_ms);

/* Sends another program's update protocol request. VFY_OK means that there is a `response`, which
 * may be a rejection. */
void vfy_update_forward(vfy_updater *updater, const void *request, uint32_t size,
                        uint32_t timeout_ms);

/* Advances the operation; call it about every 20 ms while it returns VFY_PENDING. The result is
 * VFY_UPDATE_REJECTED if the package or command is invalid or not permitted. */
vfy_status vfy_update_poll(vfy_updater *updater);

#ifdef __cplusplus
}
#endif
#endif
