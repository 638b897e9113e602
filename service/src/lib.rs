//! The config, sockets, health and life cycle that both Portcullis services share.
