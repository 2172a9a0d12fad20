//! HTTP/2, gRPC and WebSocket through the gateway, between real clients and real servers.

mod grpc;
mod http2;
mod lab;
mod websocket;
