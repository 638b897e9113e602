//! `memory_per_caller`.

use bytes::Bytes;
use h2::{RecvStream, SendStream};

use super::peers::*;
use crate::harness::*;

type Download = (RecvStream, SendStream<Bytes>);

/// Opens `count` downloads of `size` bytes each, and reads none of them.
async fn stall(
    client: &H2Client,
    origin: &mut H2Origin,
    count: usize,
    size: usize,
) -> Vec<Download> {
    let mut stalled = Vec::new();
    for _ in 0..count {
        let response = client.get("/").await;
        let (_, answer) = origin.answer().await;
        stalled.push((soon(response).await.unwrap().into_body(), answer));
    }
    for (_, answer) in &mut stalled {
        // It may be cut already, which its reader will see.
        let _ = answer.send_data(vec![7; size].into(), true);
    }
    stalled
}

/// How many of them arrive. None may arrive in part.
async fn count_whole(stalled: Vec<Download>, size: usize) -> usize {
    let mut whole = 0;
    for (body, _answer) in stalled {
        if let Ok(body) = read_all(body).await {
            assert_eq!(body.len(), size);
            whole += 1;
        }
    }
    whole
}

#[tokio::test(flavor = "multi_thread")]
async fn downloads_that_are_read_one_by_one_are_slowed_to_fit_and_none_is_cut() {
    let peers = Peers::start("limits.memory_per_caller = '3 MiB'").await;
    let client = peers.h2_client().await;
    let _first = client.get("/").await;
    let mut origin = peers.h2_origin(100).await;
    let _open = origin.answer().await;
    let stalled = stall(&client, &mut origin, 20, 1 << 20).await;
    assert_eq!(count_whole(stalled, 1 << 20).await, 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn stalled_streams_are_cut_at_the_limit_which_is_named_and_a_quiet_one_stays() {
    // More than the two sockets can hold between them, so cutting streams is always enough.
    let peers = Peers::start("limits.memory_per_caller = '1 MiB'").await;
    // So small that its socket never blocks, which would make the connection the largest holder.
    let client = peers.h2_client_with_window(1024).await;
    let quiet = client.get("/").await;
    let mut origin = peers.h2_origin(100).await;
    let (_, mut events) = origin.answer().await;
    let quiet = soon(quiet).await.unwrap().into_body();

    // Even at the smallest window, 16 KiB, they hold more than the limit.
    let stalled = stall(&client, &mut origin, 90, 32 << 10).await;
    let cut = peers.gate.event(json!({"reason": "rate_limited"}));
    assert_fields(&cut, json!({"session": peers.session.field("id")}));
    assert_contains(cut["detail"].as_str().unwrap(), &["memory_per_caller"]);
    events.send_data("event".into(), true).unwrap();
    assert_eq!(read_all(quiet).await.unwrap(), b"event");
    let whole = count_whole(stalled, 32 << 10).await;
    assert!((1..90).contains(&whole), "{whole} of 90 were kept");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_past_the_connection_limit_is_answered_and_ended_with_its_body_unread() {
    let peers = Peers::start("limits.connections_per_caller = 1").await;
    let client = peers.h2_client().await;
    let (response, mut upload) = client.send("POST", "/").await;
    let response = soon(response).await.unwrap();
    assert_eq!(response.status(), 429);
    let text = String::from_utf8(read_all(response.into_body()).await.unwrap()).unwrap();
    assert_contains(&text, &["connections_per_caller"]);
    soon(std::future::poll_fn(|cx| upload.poll_reset(cx))).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_that_keeps_up_moves_far_more_than_the_limit() {
    let peers = Peers::start("limits.memory_per_caller = '1 MiB'").await;
    let client = peers.h2_client().await;
    let (response, mut upload) = client.send("POST", "/").await;
    upload.send_data(vec![7; 16 << 20].into(), true).unwrap();
    let mut origin = peers.h2_origin(100).await;
    let (body, mut answer) = origin.answer().await;
    answer.send_data(vec![8; 16 << 20].into(), true).unwrap();
    let download = soon(response).await.unwrap().into_body();
    let (up, down) = tokio::join!(read_all(body), read_all(download));
    assert!(up.unwrap() == vec![7; 16 << 20] && down.unwrap() == vec![8; 16 << 20]);
}
