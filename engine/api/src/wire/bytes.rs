//! Bytes that are passed on as they come, however many they are.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::sync::{Arc, Mutex};

use futures::stream::{self, BoxStream};
use futures::{StreamExt as _, TryStreamExt as _};
use schemars::SchemaGenerator;
use tokio_util::bytes::Bytes;
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use super::{Content, Form, Place, Request, Response, Shapes, unexpected};
use crate::{Error, Result};

pub const TAR: &str = "application/x-tar";
pub const OCTETS: &str = "application/octet-stream";
const BUFFER_BYTES: usize = 256 << 10;

pub type ByteStream = BoxStream<'static, io::Result<Bytes>>;

/// What `produce` writes on a thread of its own. It ends in an error if that fails.
pub fn byte_stream<E: Into<Box<dyn std::error::Error + Send + Sync>>>(
    produce: impl FnOnce(&mut dyn Write) -> std::result::Result<(), E> + Send + 'static,
) -> ByteStream {
    let (writer, reader) = tokio::io::duplex(BUFFER_BYTES);
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, SyncIoBridge::new(writer));
    let work = tokio::task::spawn_blocking(move || {
        produce(&mut writer).map_err(io::Error::other).and_then(|()| writer.flush())
    });
    let end = stream::once(async { work.await?.map(|()| None) })
        .try_filter_map(async |nothing| Ok(nothing));
    ReaderStream::with_capacity(reader, BUFFER_BYTES).chain(end).boxed()
}

/// For a thread that may block.
pub fn byte_reader(stream: ByteStream) -> impl Read + Send + 'static {
    BufReader::with_capacity(BUFFER_BYTES, SyncIoBridge::new(StreamReader::new(stream)))
}

/// A request's body, which can be taken once.
#[derive(Clone, Default)]
pub struct StreamedBody(Arc<Mutex<Option<ByteStream>>>);

impl From<ByteStream> for StreamedBody {
    fn from(stream: ByteStream) -> Self {
        Self(Arc::new(Mutex::new(Some(stream))))
    }
}

impl StreamedBody {
    pub fn take(&self) -> Option<ByteStream> {
        self.0.lock().ok()?.take()
    }
}

pub struct Archive;

impl Place<ByteStream> for Archive {
    fn put(request: Request, stream: ByteStream) -> Result<Request> {
        Ok(Request { stream: stream.into(), ..request })
    }

    fn take(request: &Request) -> Result<ByteStream> {
        request.stream.take().ok_or_else(|| Error::invalid("the body must be a tar archive"))
    }

    fn describe(shapes: Shapes, _: &mut SchemaGenerator) -> Shapes {
        Shapes { body_media: Some(TAR), ..shapes }
    }
}

macro_rules! streamed_form {
    ($($Name:ident: $media_type:ident),+) => {$(
        pub struct $Name;

        impl Form<ByteStream> for $Name {
            fn write(stream: ByteStream) -> Result<Response> {
                Ok(Content::Bytes($media_type, stream).into())
            }

            fn read(response: Response) -> Result<ByteStream> {
                match response.content {
                    Content::Bytes(_, stream) => Ok(stream),
                    _ => Err(unexpected("it is no file")),
                }
            }

            fn describe(_: &mut SchemaGenerator) -> Shapes {
                Shapes { other_media: Some($media_type), ..Shapes::default() }
            }
        }
    )+};
}

streamed_form!(Tar: TAR, Raw: OCTETS);
