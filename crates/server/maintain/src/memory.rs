//! Large buffers that leave no hole in the heap.

const SMALL_BYTES: usize = 1 << 20;
/// glibc maps a block above 32 MiB by itself, and unmaps it when it is freed. Pages that are never written cost nothing.
const MAPPED_BYTES: usize = 33 << 20;

/// Like `Vec::reserve`, whose doubling would leave a trail of freed blocks as large as the buffer itself.
pub fn reserve<T>(buffer: &mut Vec<T>, more: usize) {
    let is_small = (buffer.len() + more) * size_of::<T>() <= SMALL_BYTES;
    let mapped = (MAPPED_BYTES / size_of::<T>()).saturating_sub(buffer.len());
    buffer.reserve(if is_small { more } else { more.max(mapped) });
}
