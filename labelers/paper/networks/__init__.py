"""The teachers' torch half. Every network takes a batch of RGB images as bytes: B × height × width × 3."""
