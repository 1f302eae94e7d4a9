//! Real servers, topologies and a faulty proxy on loopback.
