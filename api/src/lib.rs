//! Wire types and clients of the Portcullis mediator.
