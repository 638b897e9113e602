//! The credential mediator of Portcullis.
