"""Getting a model to answer: files, engines and servers behind one call."""
