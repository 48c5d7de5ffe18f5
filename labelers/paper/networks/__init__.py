"""The teachers' torch half. Every network takes a batch of RGB pictures as bytes: B × height × width × 3."""
