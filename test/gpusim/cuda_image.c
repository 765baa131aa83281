/* Reads NVIDIA's fat binaries: a list of compressed parts, each an ELF file or PTX for one target. */
#include "gpusim/module.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FAT_MAGIC 0xba55ed50U
enum { PART_PTX = 1, PART_ELF = 2, PACKED_BY_LZ4 = 0x2000, PACKED_BY_ZSTD = 0x8000 };
enum { ATTRIBUTE_WITH_LENGTH = 4, ATTRIBUTE_ARGUMENT_BYTES = 0x19 };

struct fat_header {
  uint32_t magic;
  uint16_t version, header_bytes;
  uint64_t bytes;
};

struct part {
  uint16_t kind, version;
  uint32_t header_bytes;
  uint64_t bytes;
  uint32_t packed_bytes, unknown[2], target, name[2];
  uint64_t flags, spare, unpacked_bytes;
};

static void *unpacker(const char *library, const char *name) {
  void *opened = dlopen(library, RTLD_NOW), *function = opened ? dlsym(opened, name) : NULL;
  if (!function) violation("reading a kernel's image needs %s", library);
  return function;
}

static int unpack(const struct part *part, struct code *code) {
  const uint8_t *from = (const uint8_t *)part + part->header_bytes;
  size_t length = part->flags & (PACKED_BY_LZ4 | PACKED_BY_ZSTD) ? part->unpacked_bytes : part->bytes;
  *code = (struct code){resized(NULL, length + 1), length};
  code->bytes[length] = 0;
  if (part->flags & PACKED_BY_ZSTD) {
    size_t (*zstd)(void *, size_t, const void *, size_t) = unpacker("libzstd.so.1", "ZSTD_decompress");
    length = zstd(code->bytes, length, from, part->packed_bytes);
  } else if (part->flags & PACKED_BY_LZ4) {
    int (*lz4)(const void *, void *, int, int) = unpacker("liblz4.so.1", "LZ4_decompress_safe");
    length = (size_t)lz4(from, code->bytes, (int)part->packed_bytes, (int)length);
  } else {
    memcpy(code->bytes, from, length);
  }
  if (length == code->length) return 0;
  free(code->bytes);
  return INVALID_IMAGE;
}

/* Machine code runs on later GPUs of its own generation, and PTX on all later ones. */
int image_select(const void *image, const char *target, struct code *code) {
  const struct fat_header *header = image;
  if (header->magic != FAT_MAGIC) return INVALID_IMAGE;
  uint32_t own = (uint32_t)strtoul(target + strlen("sm_"), NULL, 10);
  const struct part *best = NULL;
  for (uint64_t at = 0; at < header->bytes;) {
    const struct part *part = (const void *)((const uint8_t *)image + header->header_bytes + at);
    at += part->header_bytes + part->bytes;
    if (part->target > own) continue;
    if (part->kind == PART_ELF ? part->target / 10 == own / 10 : part->kind == PART_PTX && !best) best = part;
  }
  return best ? unpack(best, code) : NO_BINARY_FOR_GPU;
}

static size_t bytes_in_attributes(const uint8_t *at, const uint8_t *end) {
  for (size_t value; at + 4 <= end; at += 4 + (at[0] == ATTRIBUTE_WITH_LENGTH ? value : 0)) {
    value = at[2] | (size_t)at[3] << 8;
    if (at[1] == ATTRIBUTE_ARGUMENT_BYTES) return value;
  }
  return 0;
}

static size_t bytes_in_elf(const uint8_t *file, const char *entry) {
  const Elf64_Ehdr *header = (const void *)file;
  const Elf64_Shdr *sections = (const void *)(file + header->e_shoff);
  const char *names = (const char *)file + sections[header->e_shstrndx].sh_offset;
  char wanted[128];
  snprintf(wanted, sizeof wanted, ".nv.info.%s", entry);
  for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++)
    if (strcmp(names + section->sh_name, wanted) == 0)
      return bytes_in_attributes(file + section->sh_offset, file + section->sh_offset + section->sh_size);
  return 0;
}

size_t image_argument_bytes(const struct code *code, const char *entry) {
  if (memcmp(code->bytes, ELFMAG, SELFMAG) == 0) return bytes_in_elf(code->bytes, entry);
  char wanted[128];
  snprintf(wanted, sizeof wanted, ".entry %s(", entry);
  const char *declaration = strstr((const char *)code->bytes, wanted);
  const char *length = declaration ? strchr(declaration, '[') : NULL;
  return length ? strtoul(length + 1, NULL, 10) : 0;
}
