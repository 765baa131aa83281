/* Fibers that are cheap to switch. To ThreadSanitizer each is a thread, and a switch orders nothing. */
#ifndef TUTTI_TEST_GPUSIM_FIBER_H
#define TUTTI_TEST_GPUSIM_FIBER_H

#include <stddef.h>
#include <stdint.h>
#include <ucontext.h>

/* These are NULL without ThreadSanitizer. */
__attribute__((weak, visibility("default"))) void *__tsan_get_current_fiber(void),
    *__tsan_create_fiber(unsigned flags), __tsan_switch_to_fiber(void *fiber, unsigned flags),
    __tsan_acquire(void *address), __tsan_release(void *address);
enum { SWITCH_WITHOUT_ORDER = 1 };

#if defined(__x86_64__)
typedef void *registers;

/* Pushes the registers that a call must keep, and swaps stacks. */
void registers_swap(registers *from, registers *to);
__asm__(".text\n.hidden registers_swap\n.globl registers_swap\nregisters_swap:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");

static inline void registers_make(registers *made, uint8_t *stack, size_t bytes, void (*body)(void)) {
  void (**top)(void) = (void (**)(void))(stack + bytes);
  top[-2] = body;
  *made = top - 8;
}
#else
typedef ucontext_t registers;

static inline void registers_swap(registers *from, registers *to) { swapcontext(from, to); }

static inline void registers_make(registers *made, uint8_t *stack, size_t bytes, void (*body)(void)) {
  getcontext(made);
  made->uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
  makecontext(made, body, 0);
}
#endif

struct fiber {
  registers registers;
  void *sanitizer;
};

/* `body` never returns. The stack is zeroed, and its end aligned to 16. */
static inline void fiber_make(struct fiber *fiber, uint8_t *stack, size_t bytes, void (*body)(void)) {
  registers_make(&fiber->registers, stack, bytes, body);
  if (__tsan_create_fiber) fiber->sanitizer = __tsan_create_fiber(0);
}

static inline void fiber_of_thread(struct fiber *fiber) {
  if (__tsan_get_current_fiber) fiber->sanitizer = __tsan_get_current_fiber();
}

static inline void fiber_switch(struct fiber *from, struct fiber *to) {
  if (__tsan_switch_to_fiber) __tsan_switch_to_fiber(to->sanitizer, SWITCH_WITHOUT_ORDER);
  registers_swap(&from->registers, &to->registers);
}

/* What a fiber did before a release precedes what another does after an acquire of the same address. */
static inline void fiber_release(void *address) {
  if (__tsan_release) __tsan_release(address);
}

static inline void fiber_acquire(void *address) {
  if (__tsan_acquire) __tsan_acquire(address);
}

#endif
