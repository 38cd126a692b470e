#pragma once

// These tune what glibc's allocator does with freed memory. Without glibc they do nothing.
namespace kvbench {

// Keeps freed blocks for reuse. By default glibc maps each large temporary tensor anew, and the
// page faults then cost more than the arithmetic.
void reuse_freed_memory();

// Gives freed memory back to the operating system.
void return_freed_memory();

}  // namespace kvbench
