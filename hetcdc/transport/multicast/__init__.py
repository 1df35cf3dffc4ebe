"""The multicast transport: a payload goes once, encrypted, as UDP datagrams. The rest stays on the gRPC links."""
