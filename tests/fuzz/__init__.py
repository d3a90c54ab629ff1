"""All that we parse ourselves gives a clean result or its documented error. FUZZ_EXAMPLES and FUZZ_SEED go further."""
