//! Content as it is stored: compressed where that pays.

use std::cell::RefCell;

use zstd::bulk::{Compressor, Decompressor};

use crate::StoreError;

const MAX_CONTENT_BYTES: usize = 64 << 20;
const COMPRESS_FROM_BYTES: usize = 512;
pub(crate) const PLAIN: i64 = 0;
const ZSTD: i64 = 1;

// Making a context costs more than most events take to compress.
thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// Returns the codec too.
pub(crate) fn pack(plain: Vec<u8>) -> Result<(i64, Vec<u8>), StoreError> {
    if plain.len() > MAX_CONTENT_BYTES {
        return Err(StoreError::TooLarge { size: plain.len(), limit: MAX_CONTENT_BYTES });
    }
    if plain.len() >= COMPRESS_FROM_BYTES {
        let packed = COMPRESSOR.with_borrow_mut(|it| it.compress(&plain))?;
        if packed.len() < plain.len() {
            return Ok((ZSTD, packed));
        }
    }
    Ok((PLAIN, plain))
}

/// Damaged content is passed on as it is; the chain reports it.
pub(crate) fn unpack(codec: i64, stored: Vec<u8>) -> Vec<u8> {
    let inflate = |size| DECOMPRESSOR.with_borrow_mut(|it| it.decompress(&stored, size)).ok();
    inflated_size(codec, &stored).and_then(inflate).unwrap_or(stored)
}

pub(crate) fn inflated_size(codec: i64, stored: &[u8]) -> Option<usize> {
    let size = zstd::zstd_safe::get_frame_content_size(stored).ok().filter(|_| codec == ZSTD)??;
    usize::try_from(size).ok().filter(|size| *size <= MAX_CONTENT_BYTES)
}
