/* A frame is a zero, then COBS of the message and its CRC-32, then a zero. */
#include "verifier.h"

#define FULL_BLOCK 0xFF            /* 254 bytes with no zero after them */
#define VALID_RESIDUE 0x2144DF1CUL /* the CRC of any message followed by its CRC */

/* CRC-32 as in zlib, four bits at a time so that the table takes 64 bytes. */
static uint32_t update_crc(uint32_t crc, uint8_t byte) {
    static const uint32_t table[16] = {
        0x00000000, 0x1DB71064, 0x3B6E20C8, 0x26D930AC, 0x76DC4190, 0x6B6B51F4,
        0x4DB26158, 0x5005713C, 0xEDB88320, 0xF00F9344, 0xD6D6A3E8, 0xCB61B38C,
        0x9B64C2B0, 0x86D3D2D4, 0xA00AE278, 0xBDBDF21C,
    };
    crc = ~crc ^ byte;
    crc = (crc >> 4) ^ table[crc & 15];
    return ~((crc >> 4) ^ table[crc & 15]);
}

static void close_block(vfy_writer *writer) {
    writer->bytes[writer->code_index] = (uint8_t)(writer->size - writer->code_index);
    writer->code_index = writer->size++;
}

void vfy_frame_start(vfy_writer *writer) {
    writer->bytes[0] = 0;
    writer->code_index = 1;
    writer->size = 2;
    writer->crc = 0;
}

void vfy_frame_put(vfy_writer *writer, uint8_t byte) {
    /* A call appends at most one data byte and one COBS code; the delimiter must fit too. */
    if (writer->size + 3 > writer->capacity) {
        size_t i, flushed = writer->code_index;
        writer->flush(writer, flushed);
        writer->size -= flushed;
        writer->code_index = 0;
        for (i = 1; i < writer->size; i++) writer->bytes[i] = writer->bytes[flushed + i];
    }
    writer->crc = update_crc(writer->crc, byte);
    if (byte) writer->bytes[writer->size++] = byte;
    if (!byte || writer->size - writer->code_index == FULL_BLOCK) close_block(writer);
}

void vfy_frame_finish(vfy_writer *writer) {
    uint32_t crc = writer->crc;
    int i;
    for (i = 0; i < VFY_CRC_BYTES; i++, crc >>= 8) vfy_frame_put(writer, (uint8_t)crc);
    close_block(writer);
    writer->bytes[writer->code_index] = 0;
}

static long end_frame(vfy_reader *reader) {
    long result = reader->code ? -1 : 0;
    if (!reader->remaining && reader->size > VFY_CRC_BYTES && reader->crc == VALID_RESIDUE) {
        size_t size = reader->size - VFY_CRC_BYTES;
        result = (long)(size < reader->capacity ? size : reader->capacity);
    }
    reader->size = reader->crc = reader->code = reader->remaining = 0;
    return result;
}

long vfy_frame_take(vfy_reader *reader, uint8_t byte) {
    if (!byte) return end_frame(reader);
    if (reader->remaining) {
        reader->remaining--;
    } else {
        int has_implicit_zero = reader->code && reader->code != FULL_BLOCK;
        reader->code = byte;
        reader->remaining = (uint8_t)(byte - 1);
        if (!has_implicit_zero) return 0;
        byte = 0;
    }
    reader->crc = update_crc(reader->crc, byte);
    if (reader->size < reader->capacity) reader->bytes[reader->size] = byte;
    reader->size++;
    return 0;
}
