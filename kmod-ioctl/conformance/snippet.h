/* SPDX-License-Identifier: MIT */
/* Runs a few bytes of machine code in either mode, and records all that they did. */
#ifndef SNIPPET_H
#define SNIPPET_H

#include "subject.h"

#define SNIPPET_BYTES 24

/* The only memory within reach: one page, whose middle the stack and both bases point at. */
#define SCRATCH (SLOT(SPARE_SLOT) + (1UL << 36))
#define SCRATCH_MIDDLE (SCRATCH + PAGE / 2)

/* The XSAVE components of x87, SSE, AVX and AVX-512. A snippet finds a pattern in them. */
#define VECTOR_COMPONENTS 0xe7

/* Indices of snippet.registers. */
enum { RAX, RCX, RDX, RBX, RBP, RSI, RDI, RSP = 15 };

struct snippet {
	uint8_t bytes[SNIPPET_BYTES];
	size_t length;
	uint64_t registers[16];
};

/* Breakpoints follow the bytes, so every run ends in a signal. */
struct ending {
	int64_t signal;
	int64_t code;
	int64_t offset; /* of the instruction pointer, from the first byte */
	uint64_t flags;
	uint64_t fs_base;
	uint64_t gs_base;
	uint64_t registers[16];
	uint8_t scratch[PAGE];
};

/* Also traps the snippets' system calls. After this, every caught signal is a snippet's. */
void prepare_snippets(void);
/* Returns false if the thread was to start in GR0, but had dropped. */
bool run_snippet(const struct snippet *snippet, bool in_gr0, struct ending *ending);
bool ran_to_its_end(const struct snippet *snippet, const struct ending *ending);
/* Names the first difference, or returns NULL. */
const char *difference(const struct ending *a, const struct ending *b);

#endif /* SNIPPET_H */
