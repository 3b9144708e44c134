"""PDF, Word and HTML as the Markdown documents of a suite."""
