"""The teachers' torch half. Every network takes a batch of RGB images from 0 to 255: B × height × width × 3."""
