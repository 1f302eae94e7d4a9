-- How far from the node's clock a proposed token may be, in microseconds. Every client must agree on it.

return 1000000
