//! The durable half of the gateway: who may talk, the inbox, and the way from a chat to its run.
//! The `gateway` crate brings the connections.

mod attachments;
mod inbox;
mod pairing;
mod routing;
mod webhooks;
