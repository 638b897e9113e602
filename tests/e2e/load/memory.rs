//! `memory_per_caller`.

use super::peers::*;
use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn stalled_streams_are_cut_at_the_limit_which_is_named_and_a_quiet_one_stays() {
    let peers = Peers::start("limits.memory_per_caller = '2 MiB'").await;
    let client = peers.h2_client().await;
    let quiet = client.get("/").await;
    let mut origin = peers.h2_origin(100).await;
    let (_, mut events) = origin.answer().await;
    let quiet = soon(quiet).await.unwrap().into_body();

    let mut stalled = Vec::new();
    for _ in 0..20 {
        let response = client.get("/").await;
        let (_, answer) = origin.answer().await;
        stalled.push((soon(response).await.unwrap().into_body(), answer));
    }
    for (_, answer) in &mut stalled {
        answer.send_data(vec![7; 1 << 20].into(), true).unwrap();
    }
    let cut = peers.gate.event(json!({"reason": "rate_limited"}));
    assert_fields(&cut, json!({"session": peers.session.field("id")}));
    assert_contains(cut["detail"].as_str().unwrap(), &["memory_per_caller"]);

    events.send_data("event".into(), true).unwrap();
    assert_eq!(read_all(quiet).await.unwrap(), b"event");
    let mut whole = 0;
    for (body, _answer) in stalled {
        if let Ok(body) = read_all(body).await {
            assert_eq!(body.len(), 1 << 20);
            whole += 1;
        }
    }
    assert!((1..=8).contains(&whole), "{whole} of 20 were kept");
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
