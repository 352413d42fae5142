"""A replayed call as one autograd node, whose backward pass is compiled too."""
