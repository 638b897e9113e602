//! The long answers of the HTTPS origins, and how a caller checks them.

use std::convert::Infallible;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use tokio::sync::watch;

pub(crate) const DOWNLOAD_BYTES: usize = 256 << 20;
/// `EVENTS` in bench/race/rows.py.
const EVENTS: usize = 200;
/// So that each event is read and written by itself, as a model's are.
const PAUSE: Duration = Duration::from_millis(3);

const START: &str = "event: message_start\ndata: {\"type\":\"message_start\",\"message\":{\"id\":\"msg_1\",\"model\":\"m\",\"usage\":{\"input_tokens\":9,\"output_tokens\":1}}}\n\n";
const DELTA: &str = "event: content_block_delta\ndata: {\"type\":\"content_block_delta\",\"index\":0,\"delta\":{\"type\":\"text_delta\",\"text\":\" a few more words\"}}\n\n";
const END: &str = "event: message_delta\ndata: {\"type\":\"message_delta\",\"usage\":{\"output_tokens\":200}}\n\nevent: message_stop\ndata: {\"type\":\"message_stop\"}\n\n";

/// As good as compressed, which most downloads are.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; 1 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
});

pub(crate) type Streamed = StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>;

pub(crate) fn download() -> Streamed {
    streamed(stream::repeat(&NOISE[..]).take(DOWNLOAD_BYTES / NOISE.len()).boxed())
}

pub(crate) fn events() -> Streamed {
    let paced = stream::iter(all_events()).then(async |event| {
        tokio::time::sleep(PAUSE).await;
        event.as_bytes()
    });
    streamed(paced.boxed())
}

/// The first event, and the last one at the next change of `wake`.
pub(crate) fn held_events(mut wake: watch::Receiver<()>) -> Streamed {
    let last = stream::once(async move {
        let _ = wake.changed().await;
        END.as_bytes()
    });
    streamed(stream::iter([START.as_bytes()]).chain(last).boxed())
}

pub(crate) async fn check_download(mut body: Incoming) -> Result<()> {
    let mut total = 0;
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        let mut piece = &data[..];
        while !piece.is_empty() {
            let expected = &NOISE[total % NOISE.len()..];
            let length = expected.len().min(piece.len());
            ensure!(piece[..length] == expected[..length], "the download differs");
            piece = &piece[length..];
            total += length;
        }
    }
    ensure!(total == DOWNLOAD_BYTES, "got {total} of {DOWNLOAD_BYTES} bytes");
    Ok(())
}

pub(crate) async fn check_events(mut body: Incoming) -> Result<()> {
    expect(&mut body, &all_events().collect::<String>()).await?;
    check_end(body).await
}

pub(crate) async fn check_first_event(body: &mut Incoming) -> Result<()> {
    expect(body, START).await
}

pub(crate) async fn check_last_event(mut body: Incoming) -> Result<()> {
    expect(&mut body, END).await?;
    check_end(body).await
}

fn all_events() -> impl Iterator<Item = &'static str> {
    [START].into_iter().chain([DELTA; EVENTS - 2]).chain([END])
}

fn streamed(pieces: BoxStream<'static, &'static [u8]>) -> Streamed {
    StreamBody::new(pieces.map(|piece| Ok(Frame::data(Bytes::from_static(piece)))).boxed())
}

async fn expect(body: &mut Incoming, text: &str) -> Result<()> {
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        let piece = body.frame().await.context("the stream ended early")??;
        let piece = piece.into_data().unwrap_or_default();
        rest = rest.strip_prefix(&piece[..]).context("the events differ")?;
    }
    Ok(())
}

async fn check_end(body: Incoming) -> Result<()> {
    ensure!(body.collect().await?.to_bytes().is_empty(), "the stream goes on");
    Ok(())
}
