/* Where all ranks are CPUs, the two links of a lane between neighbours share one stock of payload buffers.
 *
 * Filling a buffer that the peer has just read would first take each line back from the peer's cache, which
 * costs as much as the reading did. So a receiver keeps the buffer that it has emptied for its own next send,
 * and gives the sender another. A line then crosses between the cores once for each use, not twice.
 *
 * Each rank starts with `depth` buffers and gets one back for each that it sends, no later than the credit.
 * So a sender with a free slot has a buffer for it. */
#ifndef TUTTI_DEVICE_STOCK_H
#define TUTTI_DEVICE_STOCK_H

#include "device/link.h"

enum { MOST_STOCK_BUFFERS = 16 };

/* A long payload starts at the same place in a cache line as the user's buffer, so that one loop can be
 * aligned to both. Each buffer has room for that. */
enum { STOCK_SHIFTS = 64, LEAST_SHIFTED_BYTES = 4096 };

PORT_FN uint32_t stock_buffer_bytes(const struct geometry *geometry) {
  return geometry->slot_bytes + STOCK_SHIFTS;
}

/* One rank's view, with a bit for each buffer. All but `warm` flip it at each change of hands. */
struct stock {
  uint16_t traded; /* by this rank's own sends and receives */
  uint16_t given;  /* to the peer, which reads it from the word after its credit */
  uint16_t gotten; /* the peer's `given`, when last read */
  uint16_t warm;   /* last read by this rank, whoever owns it */
};

#if PORT_STOCKS
PORT_FN uint32_t stock_owned(const struct stock *stock, const struct link *link) {
  return link->first_buffers ^ stock->traded ^ stock->gotten;
}

PORT_FN void stock_remove(struct stock *stock, uint32_t buffer) {
  stock->warm &= (uint16_t) ~(1U << buffer);
  stock->traded ^= (uint16_t)(1U << buffer);
}

/* The buffer to fill next. Whatever a peer writes, its number is below `buffers`. */
PORT_FN uint32_t stock_take(struct stock *stock, const struct link *link, uint32_t buffers) {
  uint32_t owned = stock_owned(stock, link), warm = owned & stock->warm;
  uint32_t buffer = (uint32_t)__builtin_ctz((warm ? warm : owned) | 1U << (buffers - 1));
  stock_remove(stock, buffer);
  return buffer;
}

/* Keeps an emptied buffer and gives another for it, a cold one if it can. With no other, it goes back. */
PORT_FN void stock_trade(struct stock *stock, const struct link *link, uint32_t buffer, uint64_t *credit) {
  uint32_t emptied = 1U << buffer, owned = stock_owned(stock, link), cold = owned & ~(uint32_t)stock->warm;
  uint32_t gift = 0x80000000U >> __builtin_clz(cold ? cold : owned ? owned : emptied);
  stock->warm |= (uint16_t)emptied;
  stock->traded ^= (uint16_t)(emptied ^ gift);
  stock->given ^= (uint16_t)gift;
  /* The sender may see this before the credit, so it too must follow the reading of the buffers. */
  port_store_release(credit + 1, stock->given);
}

/* After acquiring the credit. */
PORT_FN void stock_collect(struct stock *stock, const uint64_t *credit) {
  stock->gotten = (uint16_t)port_load_acquire(credit + 1);
}
#endif

#endif
