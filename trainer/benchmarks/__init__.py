"""The public benchmarks that the paper uses, read in the form of chunks."""
