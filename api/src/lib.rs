//! What travels on the mediator's sockets, and a client for them.

mod client;
mod error;
mod token;

pub use client::{Client, ClientError};
pub use error::{ErrorBody, ErrorCode};
pub use token::{Granted, Grants, Token, TokenRequest};
