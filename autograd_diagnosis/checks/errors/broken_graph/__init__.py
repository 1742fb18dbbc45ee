"""`broken-graph`: autograd refused for want of a graph, or a gradient never came."""
